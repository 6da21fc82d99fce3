"""256-bit perceptual hashes (pHash), which identify an image after re-encoding or resizing."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from scenemill.errors import InputError

MAX_DUPLICATE_DISTANCE = 16
"""A Hamming distance. Copies differ by a few bits; video frames one second apart differ by dozens."""
NEAR_DUPLICATE_DISTANCE = 56
"""Video frames 0.25 s apart differ by about this many bits, and frames of different drives by over 90."""
THUMBNAIL_SIZE = 64
SPECTRUM_FREQUENCIES = 32
HASH_FREQUENCIES = 16


def compute_spectrum(image_HW3: np.ndarray) -> np.ndarray:
    """Return the 32x32 lowest DCT coefficients of the greyscale thumbnail."""
    grey_HW = cv2.cvtColor(image_HW3, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey_HW, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return cv2.dct(thumbnail.astype(np.float32))[:SPECTRUM_FREQUENCIES, :SPECTRUM_FREQUENCIES]


def hash_spectrum(spectrum_FF: np.ndarray) -> str:
    """Return, in hexadecimal, whether each of the 16x16 lowest DCT coefficients is above their median."""
    coefficients = spectrum_FF[:HASH_FREQUENCIES, :HASH_FREQUENCIES]
    return np.packbits(coefficients > np.median(coefficients)).tobytes().hex()


def compute_perceptual_hash(image_HW3: np.ndarray) -> str:
    return hash_spectrum(compute_spectrum(image_HW3))


def unpack_hash_bits(image_hashes: Sequence[str]) -> np.ndarray:
    """Return (N, 16, 16) bits by vertical and horizontal frequency."""
    return np.unpackbits(_unpack_hashes(image_hashes).view(np.uint8)).reshape(-1, HASH_FREQUENCIES, HASH_FREQUENCIES)


def find_close_pairs(
    candidates: Sequence[str], references: Sequence[str], max_distance: int
) -> Iterator[tuple[int, list[int]]]:
    """Yield the index of every candidate within `max_distance` bits of any references, and the indices of those."""
    references_N4 = _unpack_hashes(references)
    for index, candidate_4 in enumerate(_unpack_hashes(candidates)):
        distances_N = np.bitwise_count(references_N4 ^ candidate_4).sum(axis=1)
        if reference_indices := np.flatnonzero(distances_N <= max_distance).tolist():
            yield index, reference_indices


def find_duplicates(
    candidates: Sequence[str], references: Sequence[str], max_distance: int = MAX_DUPLICATE_DISTANCE
) -> list[int]:
    """Return the indices of the candidates that duplicate a reference."""
    return [index for index, _ in find_close_pairs(candidates, references, max_distance)]


def write_image_hashes(path: Path, image_hashes: Sequence[str]) -> None:
    path.write_text("".join(f"{image_hash}\n" for image_hash in image_hashes), newline="\n")


def read_image_hashes(path: Path) -> list[str]:
    lines = path.read_text(errors="replace").split() if path.is_file() else None
    if lines is None or not all(re.fullmatch("[0-9a-f]{64}", line) for line in lines):
        raise InputError(f"{path}: is missing or damaged; copy its whole directory again")
    return lines


def _unpack_hashes(image_hashes: Sequence[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(image_hashes)), np.uint64).reshape(-1, 4)
