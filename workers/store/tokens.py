"""API tokens. Only their hashes are stored; the secrets are long and random, so a fast hash is sufficient."""

import hashlib

import sqlalchemy as sa

from scenemill.errors import Conflict, NotFound
from workers.store.models import TeamRow, TokenRow
from workers.store.store import Store, get_or_create


def add_token(store: Store, name: str, secret: str) -> TokenRow:
    with store.begin_write() as session:
        key = {"secret_hash": _hash_secret(secret)}
        token = get_or_create(session, TokenRow, key, team_id=store.team_id, name=name)
    if token.team_id != store.team_id:
        raise Conflict("that secret is already another team's token; choose another")
    return token


def find_team_id(store: Store, secret: str) -> int | None:
    with store.begin_read() as session:
        return session.scalar(sa.select(TokenRow.team_id).filter_by(secret_hash=_hash_secret(secret), revoked=False))


def has_any_token(store: Store) -> bool:
    """Revoked tokens count, so that revoking the last one does not disable authentication."""
    with store.begin_read() as session:
        return session.scalar(sa.select(TokenRow.id).limit(1)) is not None


def list_tokens(store: Store) -> list[tuple[TokenRow, str]]:
    """Return (token, team name) for the tokens of all teams."""
    query = sa.select(TokenRow, TeamRow.name).join(TeamRow).order_by(TokenRow.id)
    with store.begin_read() as session:
        return [(token, team_name) for token, team_name in session.execute(query)]


def revoke_token(store: Store, token_id: int) -> None:
    update = sa.update(TokenRow).filter_by(id=token_id).values(revoked=True)
    with store.begin_write() as session:
        if not session.scalar(update.returning(TokenRow.id)):
            raise NotFound(f"there is no token {token_id}; `scenemill tokens list` shows the ids")


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
