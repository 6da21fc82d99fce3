"""Datasets, collections and styles for benchmarks. All are cached in your SCENEMILL_HOME."""

from functools import cache

from benchmarks.runs import CAMVID, run_command
from scenemill.datasets import open_dataset
from workers.context import JobContext

GRAPH_COUNT = 1500
CROWDED_MIX = "person=3", "bicycle=3", "sign=4", "pole=3"
CONDITIONS = "--conditions", "examples/camvid-conditions.csv"


def create_labelled_subset(spec: str, stride: int) -> str:
    """A dataset of every `stride`-th `train` image, which holds no other label."""
    dataset = open_dataset(spec, "train")
    format_name = spec.partition(":")[0]
    root = JobContext().store.work_directory / f"{format_name}-every-{stride}"
    for pair in dataset.pairs[::stride]:
        for path in (pair.image, pair.mask):
            copy_path = root / path.relative_to(dataset.root)
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            copy_path.write_bytes(path.read_bytes())
    return f"{format_name}:{root}"


@cache
def capture_streets(*mix: str) -> str:
    name = "-".join(["trials-streets", *mix])
    run_command(
        "capture", "streets", "--collection", name, "--count", GRAPH_COUNT, *(f"--mix={factor}" for factor in mix)
    )
    return name


def train_style(name: str, steps: int, *options: object) -> str:
    name = f"{name}-{steps}"
    if name not in {entry["name"] for entry in run_command("style", "list").result["styles"]}:
        run_command("style", "train", name, "--steps", steps, *options)
    return name


def train_full_style(steps: int = 1) -> str:
    """The bundled generator, which was trained on the same 367 labels, plus exemplars."""
    return train_style("all", steps, "--labelled", CAMVID, "--start-from", "camvid", *CONDITIONS)
