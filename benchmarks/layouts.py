"""The bundled layout model on graphs that it has not seen. Uses your SCENEMILL_HOME, so captures are made once."""

import typer

from benchmarks.runs import DATA_DIRECTORY, run_command
from devtools.layout_metrics import MedianBoxBaseline, measure_agreement, measure_edit_control
from generator.layout.inference import LayoutPredictor
from workers.context import JobContext
from workers.model_registry import LAYOUT_MODELS
from workers.store.collections import find_collection, list_graph_row_ids, load_graphs

TOWNS = f"opendrive:{DATA_DIRECTORY}/opendrive/carla"
TRAINING = {
    "train-streets": [
        ("streets", "--count", 6000, "--seed", 1),
        (
            "streets",
            "--count",
            1200,
            "--seed",
            2,
            "--size",
            "400x300",
            "--mix=bus=3",
            "--mix=truck=3",
            "--mix=motorcycle=3",
        ),
        ("streets", "--count", 400, "--seed", 3, "--size", "624x188"),
    ],
    "train-towns": [
        (f"{TOWNS}/Town{town}.xodr.gz", "--count", 600, "--seed", seed)
        for seed, town in enumerate(("01", "02", "04", "10HD"), start=11)
    ],
}
"""The bundled model's training data, from which the median-box baseline is also computed."""
HELD_OUT = {
    "held-out-town03": [(f"{TOWNS}/Town03.xodr.gz", "--count", 800, "--seed", 9001)],
    "held-out-streets": [("streets", "--count", 800, "--seed", 9002)],
}


def main(layout_model: str = "streets") -> None:
    store = JobContext().store
    for collection, captures in (TRAINING | HELD_OUT).items():
        for arguments in captures:
            run_command("capture", *arguments, "--collection", collection)

    def read_graphs(collection: str, step: int = 1):
        return (
            packed.unpack()
            for packed in load_graphs(store, list_graph_row_ids(store, find_collection(store, collection))[::step])
        )

    predictor = LayoutPredictor(LAYOUT_MODELS.find_model(JobContext(), layout_model))
    baseline = MedianBoxBaseline(graph for collection in TRAINING for graph in read_graphs(collection))
    for collection in HELD_OUT:
        held_out_graphs = list(read_graphs(collection, step=4))
        print(f"{collection}, {len(held_out_graphs)} graphs")
        for name, value in (
            measure_agreement(predictor, held_out_graphs, baseline) | measure_edit_control(predictor, held_out_graphs)
        ).items():
            print(f"  {name}: {value:.3f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
