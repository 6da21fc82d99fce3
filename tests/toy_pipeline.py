"""A back end and a scorer that cost nothing, for tests in which the store and the queue are real."""

import itertools
import json
from dataclasses import dataclass, replace

import torch

from generator.backends.base import GeneratedMinibatch
from generator.backends.registry import BACKENDS, BackendSpec
from workers.jobs.batch.handlers import BatchHandlers
from workers.jobs.batch.kind import BatchJobKind, BatchResult
from workers.jobs.batch.pipeline import BatchPipeline
from workers.model_registry import STYLES
from workers.services.registration import add_dataset
from workers.store.batches import get_batch_directory

TOY_SCORE = {"train": "real", "val": "real", "repeats": 1}
TOY_GENERATION = {"style": "toy", "painter": "flat", "size": "64x32"}


class FlatColorGenerator:
    def __init__(self, style, device_config):
        self._palette = torch.tensor(style.card.labels.palette)

    def get_minibatch_size(self, size):
        return 8

    def generate_images(self, requests):
        layouts = [request.layout for request in requests]
        images_BHW3 = torch.stack([self._palette[torch.tensor(layout.mask_HW).long()] for layout in layouts])
        return GeneratedMinibatch(images_BHW3.permute(0, 3, 1, 2), layouts)


@dataclass
class ToyScorer:
    gain: float = 1
    """The gain of every batch that is scored next."""

    def build_report(self, handlers):
        config = handlers._get_pipeline("").recipe.score
        gain = {"mean": self.gain, "interval": None, "spread": None, "verdict": "gain" if self.gain > 0 else "loss"}
        return {"gain": gain if config.train else None, "on_top_of": config.baseline_batches}


class ToyBatchResult(BatchResult):
    score: dict | None


def install_toy_pipeline(monkeypatch):
    scorer = ToyScorer()
    run_seeds = itertools.count(1000)
    monkeypatch.setitem(BACKENDS, "flat", BackendSpec("tests.toy_pipeline:FlatColorGenerator"))
    monkeypatch.setattr(BatchPipeline, "scorer", None)
    monkeypatch.setattr(BatchHandlers, "train_arm", lambda handlers, task: {})
    monkeypatch.setattr(BatchHandlers, "write_report", lambda handlers, task: scorer.build_report(handlers))
    monkeypatch.setattr(BatchJobKind, "result_class", ToyBatchResult)
    monkeypatch.setattr("workers.services.schedules.secrets.randbits", lambda bit_count: next(run_seeds))
    return scorer


def add_toy_inputs(store, dataset_root):
    """Stores the style `toy`, which has no network, and the dataset `real`."""
    STYLES.store_model(store, replace(STYLES.load_bundled("camvid"), generator_weights={}, filter_weights={}), "toy")
    add_dataset(store, "real", str(dataset_root), None, in_place=True)


def make_toy_recipe(count=2, unused=False, **overrides):
    return {"collection": "town", "sample": {"count": count, "unused": unused}, "generate": TOY_GENERATION, **overrides}


def read_graph_ids(store, batch_id):
    with store.files.open(f"{get_batch_directory(batch_id)}/shard-00000.jsonl") as file:
        return {json.loads(line)["graph"] for line in file}
