"""The registered job kinds. A kind's module is imported when the kind is first used."""

import pkgutil
from typing import Any

from scenemill.config.jobs import JobInput, normalize_job_kind, read_job_values
from workers.jobs.base import JobConfig, JobKind

JOB_KINDS: dict[str, str] = {
    "batch": "workers.jobs.batch.kind:BatchJobKind",
    "augment": "workers.jobs.augment.kind:AugmentJobKind",
    "improve": "workers.jobs.improve.kind:ImproveJobKind",
    "capture": "workers.jobs.capture.kind:CaptureJobKind",
    "sample": "workers.jobs.sample.kind:SampleJobKind",
    "style": "workers.jobs.style.kind:StyleJobKind",
    "layout": "workers.jobs.layout.kind:LayoutJobKind",
    "score": "workers.jobs.score.kind:ScoreJobKind",
    "export": "workers.jobs.export.kind:ExportJobKind",
    "dataset": "workers.jobs.dataset.kind:DatasetJobKind",
}


def get_job_kind(name: str) -> JobKind[Any, Any]:
    kind_class: type[JobKind[Any, Any]] = pkgutil.resolve_name(JOB_KINDS[name])
    return kind_class()


def get_kind_name(config: JobConfig) -> str:
    return dict(config)["kind"]


def list_config_classes() -> list[type[JobConfig]]:
    return list(dict.fromkeys(get_job_kind(name).config_class for name in JOB_KINDS))


def parse_job(values: Any, origin: object) -> JobConfig:
    """`origin` identifies the source of `values` in error messages."""
    kind_name, values = normalize_job_kind(values, JOB_KINDS, origin)
    return get_job_kind(kind_name).config_class.parse(values, origin)


def read_job(source: JobInput) -> JobConfig:
    if isinstance(source, JobConfig):
        return source
    return parse_job(*read_job_values(source))
