"""The sample job: stores a selection of graphs from collections."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from scenemill.config.jobs import SampleJobConfig
from scenemill.config.sampling import SamplingConfig
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.base import JobExecution, SingleTaskJobKind
from workers.jobs.sample.result import SampleResult
from workers.jobs.tasks import CPU_QUEUE
from workers.store.collections import find_collection
from workers.store.models import SelectionRow
from workers.store.reservations import SAVED_SELECTION_HOLDER, reserve_graphs
from workers.store.selections import delete_selection
from workers.store.store import Store

if TYPE_CHECKING:
    from workers.jobs.sample.sampler import GraphSampler


class SampleJobKind(SingleTaskJobKind[SampleJobConfig, SampleResult]):
    config_class = SampleJobConfig
    result_class = SampleResult
    action = "sample"
    queue = CPU_QUEUE

    def get_job_name(self, config: SampleJobConfig) -> str:
        return config.save or super().get_job_name(config)

    def get_labels(self, config: SampleJobConfig) -> str | None:
        return config.labels

    def list_resources(self, store: Store, config: SampleJobConfig) -> Iterator[str]:
        from workers.model_registry import STYLES

        yield from admission.require_labels(store, config.labels)
        yield from STYLES.require_model(store, config.style)
        store.require_unused_name(SelectionRow, config.save)
        yield from admission.require_collections(store, config.collections)
        yield from admission.require_sampling_target(store, config)

    def validate_request(self, context: JobContext, config: SampleJobConfig, is_scheduled: bool) -> None:
        sampler = _create_sampler(context, config, admission.drop_dataset_target(config.sample))
        if not admission.has_pending_capture(context.store, config.collections):
            sampler.validate_pool(config.collections)

    def run_task(self, job: JobExecution[SampleJobConfig]) -> SampleResult:
        config = job.config
        store = job.context.store
        if not store.find_from_previous_attempt(SelectionRow):
            store.require_unused_name(SelectionRow, config.save)
        class_names = [name for collection in config.collections for name in find_collection(store, collection).classes]
        sampler = _create_sampler(job.context, config, config.sample)
        selection = sampler.select_graphs(config.collections, config.seed, config.save)
        is_reserving = config.save and config.unused
        while is_reserving and not reserve_graphs(store, SAVED_SELECTION_HOLDER, selection, selection.count, True):
            delete_selection(store, selection)  # Another job has just selected some of its graphs.
            selection = sampler.select_graphs(config.collections, config.seed, config.save)
        sampler.warn_merged_focus_classes()
        sampler.target.warn_missing_classes(class_names)
        return SampleResult.model_validate({"selection": config.save} | selection.summary)


def _create_sampler(context: JobContext, config: SampleJobConfig, sampling: SamplingConfig) -> "GraphSampler":
    from workers.jobs.sample.lowest_iou_classes import make_style_validator, resolve_focus
    from workers.jobs.sample.sampler import GraphSampler
    from workers.model_registry import STYLES

    style_card = STYLES.find_model(context, config.style).card
    focus = resolve_focus(context.store, config.focus, make_style_validator(context, style_card))
    return GraphSampler(context, sampling, focus, style_card, config.size or style_card.default_size)
