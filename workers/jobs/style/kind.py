"""The style job: trains a style on real images."""

from collections.abc import Iterator

from scenemill.config.jobs import StyleJobConfig
from scenemill.errors import InputError
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.base import JobExecution, SingleTaskJobKind
from workers.jobs.style.results import StyleResult
from workers.jobs.tasks import GPU_QUEUE
from workers.store.models import StyleRow
from workers.store.store import Store


class StyleJobKind(SingleTaskJobKind[StyleJobConfig, StyleResult]):
    config_class = StyleJobConfig
    result_class = StyleResult
    action = "style"
    queue = GPU_QUEUE

    def get_job_name(self, config: StyleJobConfig) -> str:
        return config.name

    def get_labels(self, config: StyleJobConfig) -> str | None:
        return config.labels

    def list_resources(self, store: Store, config: StyleJobConfig) -> Iterator[str]:
        from generator.style.daylight import DAYLIGHT_KEYWORD
        from scenemill.datasets.image_conditions import CONDITION_KEYWORDS
        from workers.model_registry import STYLES

        yield from admission.require_labels(store, config.labels)
        store.require_unused_name(StyleRow, config.name)
        yield from admission.require_datasets(store, config.labelled, config.unlabelled, *config.holdout)
        if config.labelled:
            admission.require_labelled_split(store, config.labelled, "train")
        if config.layouts:
            yield from admission.require_collections(store, [config.layouts])
        if config.start_from:
            yield from STYLES.require_model(store, config.start_from)
        keywords = (*CONDITION_KEYWORDS, DAYLIGHT_KEYWORD)
        if config.conditions and config.conditions.lower() not in keywords:
            raise InputError(f"conditions: a queued job can name no file; use one of {', '.join(keywords)}")

    def validate_request(self, context: JobContext, config: StyleJobConfig, is_scheduled: bool) -> None:
        from workers.jobs.score.request_validation import require_unseen_images
        from workers.model_registry import STYLES

        store = context.store
        if config.labelled and context.labels:
            admission.require_labelled_split(store, config.labelled, "train").make_conversion_table(context.labels)
        holdout_hashes = [admission.get_sampled_hashes(store, spec, "val") for spec in config.holdout]
        for spec in filter(None, (config.labelled, config.unlabelled)):
            if (hashes := admission.get_sampled_hashes(store, spec, "train")) and hashes in holdout_hashes:
                raise InputError(f"{spec}: every image is in `holdout`; hold out another drive")
        if config.start_from:
            for spec in config.holdout:
                initial_hashes = STYLES.find_model(context, config.start_from).image_hashes
                require_unseen_images(store, spec, {f"style {config.start_from} of `start_from`": initial_hashes})

    def run_task(self, job: JobExecution[StyleJobConfig]) -> StyleResult:
        from workers.jobs.style.training import train_style

        return train_style(job.context, job.config)

    def write_outputs(self, job: JobExecution[StyleJobConfig], result: StyleResult) -> StyleResult:
        """Exports the style, without its exemplars."""
        from workers.jobs.style.transfer import prepare_export, write_style_files
        from workers.model_registry import STYLES

        output_directory = job.lock_output_directory()
        if not output_directory:
            return result
        style = STYLES.find_model(job.context, job.config.name)
        write_style_files(prepare_export(job.context, style), output_directory)
        return result.model_copy(update={"output_directory": str(output_directory.path)})
