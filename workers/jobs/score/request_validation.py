"""Validating a score at submission, from what registration recorded about its datasets."""

import functools
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from scenemill.batches.manifest import IMAGE_HASHES_FILE
from scenemill.config.scoring import ScoreConfig
from scenemill.config.segmenter_training import PRESET_LABELS, PRESETS
from scenemill.core.label_sets import load_label_set
from scenemill.core.labels import LabelSet, find_common_label_set
from scenemill.core.perceptual_hash import find_duplicates
from scenemill.core.size import Size
from scenemill.errors import InputError
from workers.context import JobContext
from workers.jobs import admission
from workers.store.batches import find_batch, get_batch_directory
from workers.store.store import Store

_MODEL_CHECK_SCRIPT = """
import sys
from downstream.segmenters import check_model
from scenemill.core.size import Size
from scenemill.errors import InputError
try:
    check_model(sys.argv[1], Size(int(sys.argv[2]), int(sys.argv[3])))
except InputError as error:
    print(error)
"""
_MODEL_CHECK_LOCK = threading.Lock()


def validate_score_request(
    context: JobContext, config: ScoreConfig, label_sets: list[LabelSet], training_hashes: Mapping[str, Sequence[str]]
) -> LabelSet:
    """`label_sets` and `training_hashes` are those of the batches to score. Returns the score's label set."""
    store = context.store
    specs = [(spec, "val") for spec in (config.val, config.secondary_val) if spec]
    training_hashes = {**training_hashes, **read_batch_hashes(store, config.baseline_batches)}
    for spec in filter(None, (config.train, config.unlabelled)):
        training_hashes[f"the training images {spec}"] = admission.get_sampled_hashes(store, spec, "train")
    val_specs = [spec for spec, _ in specs]
    if config.train:
        for role, training_spec in (("training", config.train), ("unlabelled", config.unlabelled)):
            training_split = training_spec and admission.resolve_dataset_split(store, training_spec, "train")
            for spec, default_split in specs:
                if admission.resolve_dataset_split(store, spec, default_split) == training_split:
                    raise InputError(f"score: {spec} is also the {role} set; validate on another split or dataset")
        specs.append((config.train, "train"))
    for spec in val_specs:
        require_unseen_images(store, spec, training_hashes)
    preset_labels = PRESET_LABELS.get(config.preset)
    requested = context.labels or (load_label_set(preset_labels) if preset_labels else label_sets[0])
    labels = find_common_label_set(
        requested, *label_sets, *(admission.require_labelled_split(store, *spec) for spec in specs)
    )
    for batch_id in config.baseline_batches:
        find_common_label_set(labels, get_batch_labels(store, batch_id))
    if config.model not in _list_known_models():
        with _MODEL_CHECK_LOCK:
            if error := _find_model_error(config.model, config.crop):
                raise InputError(error)
    return labels


def require_unseen_images(store: Store, spec: str, training_hashes: Mapping[str, Sequence[str]]) -> None:
    """Finds plain copies among a sample of the validation images. The job's first task searches all of them."""
    sampled_hashes = admission.get_sampled_hashes(store, spec, "val")
    for source, source_hashes in training_hashes.items():
        if indices := find_duplicates(sampled_hashes, source_hashes):
            raise InputError(
                f"{spec}: at least {len(indices)} of its images were already used by {source}, which would inflate "
                "the score; validate on other images"
            )


def read_batch_hashes(store: Store, batch_ids: list[str]) -> dict[str, list[str]]:
    """Returns the perceptual hashes of the real images behind each batch."""
    digests = (find_batch(store, batch_id).digest for batch_id in batch_ids)
    return {
        f"the style or the layouts of batch {digest}": (
            store.files.read_bytes(f"{get_batch_directory(digest)}/{IMAGE_HASHES_FILE}").decode().split()
        )
        for digest in digests
    }


def get_batch_labels(store: Store, batch_id: str) -> LabelSet:
    return LabelSet(**find_batch(store, batch_id).manifest["labels"])


@functools.cache
def _list_known_models() -> set[str]:
    return {"fpn-14", *(ScoreConfig.model_validate({"preset": preset}).model for preset in PRESETS)}


@functools.lru_cache(maxsize=256)
def _find_model_error(model: str, crop: Size) -> str:
    """Building a segmenter imports torch, so it runs in a subprocess. If that crashes, the job's first task decides."""
    command = [
        sys.executable,
        "-P",
        "-c",
        _MODEL_CHECK_SCRIPT,
        model.replace("\0", ""),
        str(crop.width),
        str(crop.height),
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
