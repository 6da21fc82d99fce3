"""Running one claimed task through the handler that its job kind provides."""

from contextlib import ExitStack
from functools import partial

from workers.context import ServiceContext
from workers.jobs.base import JobExecution
from workers.jobs.registry import get_job_kind, parse_job
from workers.jobs.tasks import TaskResult
from workers.queue.planner import load_task_spec
from workers.store.checkpoints import SharedCheckpointPath
from workers.store.jobs import get_job_work_directory, get_task_result
from workers.store.store import Store
from workers.store.tasks import TaskClaim


def execute_task(store: Store, claim: TaskClaim, device: str) -> TaskResult:
    job_row = claim.job
    store = store.for_team(job_row.team_id, origin=f"{job_row.uid} {claim.task.id} {claim.task.name}")
    config = parse_job(job_row.request, f"job {job_row.uid}")
    kind = get_job_kind(job_row.kind)
    task = load_task_spec(claim.task)
    with store.files.create_temp_directory() as temp_directory, ExitStack() as exit_stack:
        context = ServiceContext(store, device, kind.get_labels(config))
        context.shared_checkpoint_path = SharedCheckpointPath(
            temp_directory, store.settings.checkpoint_seconds, files=store.files, local_root=temp_directory
        )
        context.checkpoint_path = context.shared_checkpoint_path / get_job_work_directory(job_row)
        job = JobExecution(config, context, partial(get_task_result, store, job_row.id), exit_stack, row=job_row)
        return kind.create_handlers(job)[task.action](task)
