"""Runs the migrations on the connection that `workers.store.database` provides."""

from alembic import context

from workers.store.models import BaseRow

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=BaseRow.metadata,
    render_as_batch=True,
    transactional_ddl=True,
)
context.run_migrations()
