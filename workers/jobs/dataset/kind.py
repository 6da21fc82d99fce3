"""The dataset job: extracts an uploaded archive, checks it, and registers it for the team."""

from typing import Annotated, Any, Literal

import pydantic

from scenemill.core.fields import Name
from scenemill.core.label_sets import BUILT_IN_LABEL_SETS
from scenemill.core.schema import StrictModel, parse_choice
from scenemill.queue_client import ID_PATTERN
from workers.jobs.base import JobExecution, JobResult, SingleTaskJobKind
from workers.jobs.tasks import CPU_QUEUE
from workers.registered_names import validate_new_name
from workers.store.store import Store
from workers.store.uploads import find_complete_upload


class DatasetJobConfig(StrictModel):
    kind: Literal["dataset"]
    name: Name
    upload_id: str = pydantic.Field(alias="upload", pattern=ID_PATTERN)
    labels: Annotated[str, pydantic.AfterValidator(lambda name: parse_choice(name, BUILT_IN_LABEL_SETS))] | None = None
    """A built-in label set. An archive brings any other as its labels.yaml."""
    unlabelled: bool = False


class DatasetResult(JobResult):
    name: str
    splits: dict[str, int]
    """The number of images in each split."""
    checks: dict[str, dict[str, Any]]
    """The result of `datasets check` for each split."""


class DatasetJobKind(SingleTaskJobKind[DatasetJobConfig, DatasetResult]):
    config_class = DatasetJobConfig
    result_class = DatasetResult
    action = "dataset"
    queue = CPU_QUEUE

    def get_job_name(self, config: DatasetJobConfig) -> str:
        return config.name

    def list_resources(self, store: Store, config: DatasetJobConfig) -> list[str]:
        validate_new_name(store, config.name)
        find_complete_upload(store, config.upload_id)
        return [f"upload {config.upload_id}"]

    def run_task(self, job: JobExecution[DatasetJobConfig]) -> DatasetResult:
        from workers.services.uploaded_datasets import register_upload

        config = job.config
        row = register_upload(job.context.store, config.name, config.upload_id, config.labels, config.unlabelled)
        return DatasetResult(name=config.name, splits=row.description["splits"], checks=row.description["checks"])
