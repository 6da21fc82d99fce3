"""The examples from which a job form starts. They refer to the team's newest dataset, collection and batch."""

from typing import Any

from workers.services.resource_names import ResourceNames


def list_examples(kind: str, names: ResourceNames) -> dict[str, dict[str, Any]]:
    """Return config values by title. A value is None where the team has nothing that fits."""
    train = _find_split(names, "train")
    val = _find_split(names, "val")
    collection = next(iter(names.collections), None)
    batch_id = next(iter(names.batches), None)
    score = {"train": train, "val": val, "preset": None}
    generate = {"style": "camvid", "size": "512x256", "format": None}
    examples: dict[str, dict[str, dict[str, Any]]] = {
        "batch": {
            "Simulated streets": {
                "name": "streets",
                "capture": {"source": "streets", "count": 300},
                "sample": {"count": 200, "strategy": "match"},
                "generate": generate,
            },
            "More pedestrians, scored and gated": {
                "name": "pedestrians",
                "focus": ["pedestrian"],
                "capture": {"source": "streets", "count": 1500},
                "sample": {"count": 1000, "strategy": "rare", "require": None},
                "generate": generate,
                "score": score,
                "gate": {"least_gain": 0.5, "classes": "focus"},
            },
            "A cyclist close ahead in every frame": {
                "name": "cyclists",
                "capture": {"source": "streets", "count": 200, "stage": "rider:5-20:road"},
                "generate": generate,
            },
            "From stored graphs": {"name": "from-graphs", "collection": collection, "generate": generate},
        },
        "augment": {
            "Two more people per image": {"name": "more-people", "augment": {"dataset": train, "add": {"person": 2}}},
            "People and cyclists, scored": {
                "name": "people-and-cyclists",
                "augment": {"dataset": train, "add": {"person": 2, "bicyclist": 1}, "count": 1000},
                "score": score,
            },
        },
        "improve": {
            "Find and fix the weakest classes": {
                "name": "improved",
                "improve": {"dataset": train, "unlabelled": None, "count": 1000},
                "score": {"val": val, "preset": None},
            },
        },
        "capture": {
            "Simulated streets": {"collection": "streets", "capture": {"source": "streets", "count": 1000}},
            "Crowded streets": {
                "collection": "crowded",
                "capture": {"source": "streets", "count": 1000, "mix": {"person": 3, "bicycle": 3}},
            },
        },
        "sample": {
            "Match the style's classes": {"collections": collection, "count": 20, "save": "matched"},
            "Rare classes": {"collections": collection, "count": 20, "strategy": "rare", "save": "rare"},
        },
        "style": {
            "Train on a dataset": {"name": "own", "labelled": train, "unlabelled": None, "holdout": val, "minutes": 30}
        },
        "layout": {"Fine-tune on a collection": {"collections": collection, "name": "own-layouts", "minutes": 10}},
        "score": {
            "Gain on real images": {"batches": batch_id, "score": score},
            "Quick, one run": {"batches": batch_id, "score": score | {"preset": "quick"}},
        },
        "export": {"Newest batch as COCO": {"batch": batch_id, "format": "coco"}},
    }
    return examples.get(kind, {})


def _find_split(names: ResourceNames, split: str) -> str | None:
    return next((name for name in names.labelled_splits if name.endswith(f"@{split}")), None)
