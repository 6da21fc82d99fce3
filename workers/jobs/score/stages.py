"""The scoring stages, which the score job and the batch job share."""

from collections.abc import Iterator, Sequence

from downstream.report import list_arms
from scenemill.config.scoring import ScoreConfig
from workers.jobs.tasks import GPU_QUEUE, TaskSpec


def list_arm_runs(config: ScoreConfig) -> list[tuple[str, int]]:
    """Returns an (arm, run index) pair for every segmenter to train."""
    arms = list_arms(bool(config.train), bool(config.unlabelled))
    return [(arm, run_index) for run_index in range(config.run_count) for arm in arms]


def plan_scoring_stages(arm_runs: Sequence[tuple[str, int]]) -> Iterator[list[TaskSpec]]:
    tasks = [TaskSpec("train", GPU_QUEUE, {"arm": arm, "repeat": run_index}) for arm, run_index in arm_runs]
    if labelling_task := next((task for task in tasks if task.arguments["arm"] == "real+pseudo"), None):
        # One task creates the pseudo-labels, and the others that need them wait for it.
        first_tasks = [
            task for task in tasks if task is labelling_task or task.arguments["arm"] in ("generated", "real")
        ]
        yield first_tasks
        tasks = [task for task in tasks if task not in first_tasks]
    if tasks:
        yield tasks
        yield [TaskSpec("report", GPU_QUEUE)]
