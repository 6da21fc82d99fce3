"""The layout job: trains a layout model on stored graphs."""

from scenemill.config.jobs import LayoutJobConfig
from workers.jobs import admission
from workers.jobs.base import JobExecution, SingleTaskJobKind
from workers.jobs.layout.result import LayoutResult
from workers.jobs.tasks import GPU_QUEUE
from workers.store.models import LayoutModelRow
from workers.store.store import Store


class LayoutJobKind(SingleTaskJobKind[LayoutJobConfig, LayoutResult]):
    config_class = LayoutJobConfig
    result_class = LayoutResult
    action = "layout"
    queue = GPU_QUEUE

    def get_job_name(self, config: LayoutJobConfig) -> str:
        return config.model_name

    def list_resources(self, store: Store, config: LayoutJobConfig) -> list[str]:
        store.require_unused_name(LayoutModelRow, config.model_name)
        return admission.require_collections(store, config.collections)

    def run_task(self, job: JobExecution[LayoutJobConfig]) -> LayoutResult:
        from workers.jobs.layout.training import train_layout

        return train_layout(job.context, job.config)
