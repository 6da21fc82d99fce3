"""The export job: stores a batch as a tar archive in one of the export formats."""

import pydantic

from scenemill.config.generation import ExportFormat
from scenemill.config.jobs import ExportJobConfig
from workers.jobs import admission
from workers.jobs.base import JobExecution, JobResult, SingleTaskJobKind
from workers.jobs.tasks import CPU_QUEUE
from workers.store.batches import find_batch, get_export_directory
from workers.store.store import Store


class ExportResult(JobResult):
    batch_id: str = pydantic.Field(alias="batch")
    format: ExportFormat
    url_path: str = pydantic.Field(alias="path")


class ExportJobKind(SingleTaskJobKind[ExportJobConfig, ExportResult]):
    config_class = ExportJobConfig
    result_class = ExportResult
    action = "export"
    queue = CPU_QUEUE

    def get_job_name(self, config: ExportJobConfig) -> str:
        return config.batch

    def list_resources(self, store: Store, config: ExportJobConfig) -> list[str]:
        return admission.require_batches(store, [config.batch])

    def run_task(self, job: JobExecution[ExportJobConfig]) -> ExportResult:
        from workers.jobs.export.archive import store_archive

        export_format = job.config.format
        batch = find_batch(job.context.store, job.config.batch)
        job.link_batch(batch.digest, "read")
        store_archive(job.context.store, batch, export_format)
        url_path = f"/v1/batches/{batch.digest}/exports/{export_format}"
        return ExportResult(batch_id=batch.digest, format=export_format, url_path=url_path)

    def write_outputs(self, job: JobExecution[ExportJobConfig], result: ExportResult) -> ExportResult:
        if output_directory := job.lock_output_directory():
            filename = f"{result.format}.tar"
            with output_directory.stage_files() as staging_directory:
                stored_path = f"{get_export_directory(result.batch_id)}/{filename}"
                job.context.store.files.download(stored_path, staging_directory / filename)
        return super().write_outputs(job, result)
