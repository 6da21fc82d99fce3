"""Opening a team's store, and authentication by token."""

import secrets

from scenemill.errors import InputError
from workers.services.views import ServiceResult
from workers.store import tokens
from workers.store.settings import read_settings
from workers.store.store import Store

__all__ = [
    "CreatedToken",
    "Store",
    "TokenSummary",
    "authenticate_token",
    "create_token",
    "is_token_required",
    "list_tokens",
    "open_store",
    "revoke_token",
    "upgrade_database",
]

_MIN_SECRET_LENGTH = 24


class CreatedToken(ServiceResult):
    id: int
    team: str
    name: str
    token: str
    """The secret. Only its hash is stored."""


class TokenSummary(ServiceResult):
    id: int
    team: str
    name: str
    revoked: bool


def open_store(team: str | None = None) -> Store:
    """`team` defaults to SCENEMILL_TEAM. Opening a store upgrades the database schema."""
    settings = read_settings()
    return Store(settings.model_copy(update={"team": team}) if team else settings)


def upgrade_database() -> str:
    """Create or upgrade the schema. Returns the database URL, with its password masked."""
    return str(open_store().engine.url)


def authenticate_token(store: Store, secret: str) -> Store | None:
    """Return the store of the token's team, or None if the token is unknown or revoked."""
    team_id = tokens.find_team_id(store, secret)
    return store.for_team(team_id) if team_id else None


def is_token_required(store: Store) -> bool:
    return tokens.has_any_token(store)


def create_token(store: Store, name: str, secret: str | None = None) -> CreatedToken:
    if secret is None:
        secret = f"scenemill_{secrets.token_urlsafe(32)}"
    elif len(secret) < _MIN_SECRET_LENGTH or not secret.isascii() or secret.split() != [secret]:
        raise InputError(
            f"a token needs {_MIN_SECRET_LENGTH} or more ASCII characters and no whitespace; "
            "generate one with `openssl rand -hex 24`"
        )
    row = tokens.add_token(store, name, secret)
    return CreatedToken(id=row.id, team=store.settings.team, name=name, token=secret)


def list_tokens(store: Store) -> list[TokenSummary]:
    return [
        TokenSummary(id=row.id, team=team_name, name=row.name, revoked=row.revoked)
        for row, team_name in tokens.list_tokens(store)
    ]


def revoke_token(store: Store, token_id: int) -> None:
    tokens.revoke_token(store, token_id)
