"""The configs of the built-in job kinds other than recipes, the schedule config, and kind-agnostic input helpers."""

import zoneinfo
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import cronsim
import pydantic

from scenemill.config.generation import ExportFormat
from scenemill.config.recipe import CaptureConfig, Recipe
from scenemill.config.sampling import SelectionConfig
from scenemill.config.scoring import ScoreConfig
from scenemill.config.training import LayoutTrainingConfig, StyleTrainingConfig
from scenemill.core.fields import ClassNames, Name, Seed, Text, wrap_in_list
from scenemill.core.schema import StrictModel, make_choice_validator, parse_choice, read_config_file, suggest_choice
from scenemill.errors import InputError

DEFAULT_JOB_KIND = "batch"

JobInput = StrictModel | Mapping[str, Any] | str | PathLike[str]
"""A job config, its raw values, or the path of a file that contains them."""


class CaptureJobConfig(StrictModel):
    kind: Literal["capture"]
    capture: CaptureConfig
    collection: Name
    style: Text | None = None
    """A style whose camera, road types and aspect ratio are the defaults of a simulated source."""
    seed: Seed = 0
    labels: Text | None = None


class SampleJobConfig(SelectionConfig):
    kind: Literal["sample"]


class StyleJobConfig(StyleTrainingConfig):
    kind: Literal["style"]
    labels: Text | None = None


class LayoutJobConfig(LayoutTrainingConfig):
    kind: Literal["layout"]


class ScoreJobConfig(StrictModel):
    kind: Literal["score"]
    batches: Annotated[
        list[Text], pydantic.BeforeValidator(wrap_in_list), pydantic.Field(min_length=1, max_length=1000)
    ]
    """Batch ids or names, or the paths of exported batches."""
    score: ScoreConfig
    focus: ClassNames = pydantic.Field([])
    """Classes whose mean gain is also reported; defaults to those that augmented batches added."""
    seed: Seed = 0
    labels: Text | None = None

    @pydantic.model_validator(mode="after")
    def _require_validation_set(self) -> Self:
        if not self.score.val:
            raise ValueError("scoring finished batches needs `score.val`; add a dataset of real images")
        return self


class ExportJobConfig(StrictModel):
    kind: Literal["export"]
    batch: Name
    format: Annotated[ExportFormat, make_choice_validator(ExportFormat)] = "cityscapes"


def read_job_values(job: JobInput) -> tuple[Any, object]:
    """Return the job's unvalidated values, and the origin that error messages about them start with."""
    if isinstance(job, str | PathLike):
        return read_config_file(Path(job).expanduser()), job
    return dict(job) if isinstance(job, Mapping) else dump_explicit_fields(job), "the recipe"


def normalize_job_kind(values: Any, kinds: Iterable[str], origin: object) -> tuple[str, Any]:
    """Return the job's kind, which is one of `kinds`, and `values` with that kind filled in.

    Values that are not a mapping are returned unchanged, for the default kind's config class to reject.
    """
    if not isinstance(values, dict):
        return DEFAULT_JOB_KIND, values
    kind_key = next((key for key in values if str(key).strip().lower() == "kind"), "kind")
    try:
        kind = parse_choice(values.get(kind_key, DEFAULT_JOB_KIND), kinds)
    except ValueError as error:
        raise InputError(f"{origin}: kind: {error}") from None
    return kind, values | {kind_key: kind}


def dump_explicit_fields(model: StrictModel) -> dict[str, Any]:
    """Dump only the explicitly set fields, because some defaults and checks depend on which fields are set."""
    return model.model_dump(mode="json", exclude_unset=True)


@cache
def _get_timezones_by_lowercase_name() -> dict[str, str]:
    return {name.lower(): name for name in sorted(zoneinfo.available_timezones())}


class ScheduleConfig(StrictModel):
    cron: Annotated[str, pydantic.StringConstraints(max_length=200)]
    """Minute, hour, day of the month, month and day of the week."""
    timezone: Name = "UTC"
    keep: int | None = pydantic.Field(None, ge=1, le=100_000)
    """The number of most recent runs whose batches are retained; all by default."""
    paused: bool = False
    recipe: Recipe

    @pydantic.field_validator("cron")
    @classmethod
    def _validate_cron(cls, cron: str) -> str:
        try:
            if len(cron.split()) != 5 or not cron.isascii():
                raise ValueError("it must have five fields")
            next(cronsim.CronSim(cron, datetime(2000, 1, 1)))
        except (cronsim.CronSimError, StopIteration, ValueError) as error:
            cause = str(error) or "it matches no date"
            raise ValueError(
                f"{cron!r} is not a valid cron expression ({cause}); '0 2 * * *' runs daily at 02:00"
            ) from None
        return cron

    @pydantic.field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        timezones = _get_timezones_by_lowercase_name()
        if name.lower() not in timezones:
            raise ValueError(f"{name!r} is not a time zone; {suggest_choice(name, list(timezones.values()))}")
        return timezones[name.lower()]

    def get_next_run_time(self, timestamp: float) -> int | None:
        """Return the Unix time of the first run after `timestamp`, or None if the schedule is paused."""
        if self.paused:
            return None
        run_times = cronsim.CronSim(self.cron, datetime.fromtimestamp(timestamp, zoneinfo.ZoneInfo(self.timezone)))
        return next((int(run_time.timestamp()) for run_time in run_times), None)
