"""The capture job: stores a source's frames as the graphs of a collection."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING

from scenemill.config.jobs import CaptureJobConfig
from workers.context import JobContext
from workers.jobs import admission
from workers.jobs.base import JobExecution, JobKind
from workers.jobs.capture.result import CaptureResult
from workers.jobs.capture.stages import PART_ACTION, get_planned_parts, list_part_tasks
from workers.jobs.tasks import SIMULATOR_QUEUE, Stages, TaskHandler, TaskResult, TaskSpec
from workers.store.store import Store

if TYPE_CHECKING:
    from sim_bridge.source import FrameSource


class CaptureJobKind(JobKind[CaptureJobConfig, CaptureResult]):
    config_class = CaptureJobConfig
    result_class = CaptureResult

    def get_job_name(self, config: CaptureJobConfig) -> str:
        return config.collection

    def get_labels(self, config: CaptureJobConfig) -> str | None:
        return config.labels

    def list_resources(self, store: Store, config: CaptureJobConfig) -> Iterator[str]:
        from workers.model_registry import STYLES

        if config.style:
            yield from STYLES.require_model(store, config.style)
        yield from admission.require_labels(store, config.labels)
        yield from admission.require_capture_source(store, config.capture)
        yield from admission.require_collections(store, [config.collection], created_count=1)

    def validate_request(self, context: JobContext, config: CaptureJobConfig, is_scheduled: bool) -> None:
        from workers.jobs.capture.frames import open_frame_source
        from workers.jobs.capture.request_validation import validate_file_capture

        if admission.is_source_file_based(context.store, config.capture):
            validate_file_capture(context.store, config.capture)
        else:
            open_frame_source(context, config.capture, config.seed)

    def plan_stages(self, config: CaptureJobConfig, results: Mapping[str, TaskResult], team_id: int) -> Stages:
        yield [TaskSpec("check", SIMULATOR_QUEUE)]
        yield list_part_tasks(results["check"])
        yield [TaskSpec("capture", SIMULATOR_QUEUE, resource=results["check"]["resource"])]
        return results["capture"]

    def create_handlers(self, job: JobExecution[CaptureJobConfig]) -> Mapping[str, TaskHandler]:
        from workers.jobs.capture.frames import get_capture_resource, open_frame_source
        from workers.jobs.capture.parts import complete_capture, plan_parts, render_part

        context = job.context
        config = job.config

        @cache
        def get_source() -> "FrameSource":
            capture = config.capture
            if config.style:
                from workers.jobs.capture.style_defaults import apply_style_defaults
                from workers.model_registry import STYLES

                capture = apply_style_defaults(
                    context, capture, config.seed, STYLES.find_model(context, config.style).card
                )
            return open_frame_source(context, capture, config.seed)

        def validate_source(_task: TaskSpec) -> TaskResult:
            return {
                "resource": get_capture_resource(context, get_source(), config.collection),
                "parts": plan_parts(job, get_source(), config.collection),
            }

        def run_part(task: TaskSpec) -> TaskResult:
            render_part(job, get_source(), config.collection, **task.arguments)
            return {}

        def run_capture(_task: TaskSpec) -> TaskResult:
            parts = get_planned_parts(job.get_task_result("check"))
            return complete_capture(job, get_source(), config.collection, parts).to_json()

        return {"check": validate_source, PART_ACTION: run_part, "capture": run_capture}
