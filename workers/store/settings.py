"""Settings from environment variables: where state is stored, and queue timing."""

from pathlib import Path

import pydantic
from pydantic_settings import BaseSettings, SettingsConfigDict

from scenemill.errors import InputError

_VARIABLE_PREFIX = "SCENEMILL_"


class Settings(BaseSettings):
    """Each field is read from an environment variable, such as SCENEMILL_HOME."""

    model_config = SettingsConfigDict(env_prefix=_VARIABLE_PREFIX, env_ignore_empty=True)

    home: Path = pydantic.Field(Path("~/.scenemill"), validate_default=True)
    database_url: str | None = None
    """Defaults to an SQLite file in `home`."""
    storage_url: str | None = None
    """A directory or an fsspec URL. Defaults to a directory in `home`."""
    broker_url: str | None = None
    """A Redis URL. Without it, workers poll the database for tasks."""
    team: str = "default"
    lease_seconds: float = pydantic.Field(60, ge=1)
    """How long a worker's lease on a task lasts without a heartbeat."""
    time_slice_seconds: float = pydantic.Field(120, ge=0, validation_alias=f"{_VARIABLE_PREFIX}TURN_SECONDS")
    """How long a training or capture task runs before a waiting job can preempt it."""
    checkpoint_seconds: float = pydantic.Field(60, ge=0)
    max_upload_bytes: int = pydantic.Field(20 << 30, ge=0)
    """The size limit of an uploaded dataset archive."""

    @pydantic.field_validator("home")
    @classmethod
    def _make_absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()


def read_settings() -> Settings:
    try:
        return Settings()
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        variable = _VARIABLE_PREFIX + str(first_error["loc"][0]).upper().removeprefix(_VARIABLE_PREFIX)
        raise InputError(f"{variable} is {first_error['input']!r}: {first_error['msg']}") from None
