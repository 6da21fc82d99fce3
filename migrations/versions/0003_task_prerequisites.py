"""Tasks that wait for earlier tasks of their stage."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("prerequisite_count", sa.Integer(), nullable=False, server_default="0"))
