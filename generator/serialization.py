"""The directory of a trained model: a card, the weights, and the perceptual hashes of its training images."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from scenemill.core.perceptual_hash import read_image_hashes, write_image_hashes
from scenemill.core.schema import StrictModel
from scenemill.errors import InputError

WEIGHTS_FILENAME = "weights.safetensors"
IMAGE_HASHES_FILENAME = "seen.txt"
Tensors = dict[str, np.ndarray]


def read_model_files(directory: Path, architecture: str, supported_architecture: str) -> tuple[Tensors, list[str]]:
    """Return the weights and the image hashes."""
    if architecture != supported_architecture:
        raise InputError(f"{directory}: has the unknown architecture {architecture!r}; upgrade scenemill")
    weights_path = directory / WEIGHTS_FILENAME
    try:
        tensors = safetensors.numpy.load(weights_path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{weights_path}: is missing or damaged ({error}); copy its directory again") from None
    return tensors, read_image_hashes(directory / IMAGE_HASHES_FILENAME)


def write_model_files(
    directory: Path, card_filename: str, card: StrictModel, tensors: Tensors, image_hashes: list[str]
) -> list[Path]:
    """Return the written paths, with the card last."""
    (directory / WEIGHTS_FILENAME).write_bytes(safetensors.numpy.save(tensors))
    write_image_hashes(directory / IMAGE_HASHES_FILENAME, image_hashes)
    (directory / card_filename).write_text(card.model_dump_json() + "\n", encoding="utf-8")
    return [directory / name for name in (WEIGHTS_FILENAME, IMAGE_HASHES_FILENAME, card_filename)]


def compute_model_digest(card: StrictModel, tensors: Tensors) -> str:
    return hashlib.sha256(card.model_dump_json().encode() + safetensors.numpy.save(tensors)).hexdigest()[:16]
