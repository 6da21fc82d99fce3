"""One pass over labelled images that collects statistics and finds invalid files before a long job starts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scenemill.core.copy_detection import find_copies
from scenemill.core.labels import LabelSet
from scenemill.core.masks import count_byte_values
from scenemill.core.perceptual_hash import MAX_DUPLICATE_DISTANCE, compute_spectrum, find_close_pairs, hash_spectrum
from scenemill.core.size import Size
from scenemill.datasets.dataset import Dataset, LabelledImages
from scenemill.datasets.defects import report_stray_pixels
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch
from scenemill.runtime.progress import track_progress


@dataclass(frozen=True)
class DatasetStatistics:
    images: LabelledImages
    pixels_NC: np.ndarray
    """The pixel count of each class in each image."""
    sizes: list[Size]
    image_hashes: list[str]
    """Perceptual hashes."""
    spectra: list[np.ndarray]
    """The float16 DCT coefficients behind the hashes, from which cropped and mirrored copies are found."""
    generated_indices: list[int]
    """The images that scenemill generated."""
    content_hashes: list[bytes]
    """SHA-256 of each image with its mask."""

    @cached_property
    def digest(self) -> str:
        """Changes with any pixel of any image or mask."""
        content = b"".join(self.content_hashes) + self.images.labels.model_dump_json().encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def select_subset(self, indices: list[int], images: LabelledImages) -> "DatasetStatistics":
        """`images` must be the subset of `self.images` at `indices`."""
        return DatasetStatistics(
            images=images,
            pixels_NC=self.pixels_NC[indices],
            sizes=[self.sizes[index] for index in indices],
            image_hashes=[self.image_hashes[index] for index in indices],
            spectra=[self.spectra[index] for index in indices],
            generated_indices=np.flatnonzero(np.isin(indices, self.generated_indices)).tolist(),
            content_hashes=[self.content_hashes[index] for index in indices],
        )

    def match_hashes(self, image_hashes: Sequence[str], contained_only: bool = False) -> set[tuple[int, int]]:
        """Return (image index, index into `image_hashes`) for each resized, cropped or mirrored copy."""
        close_pairs = find_close_pairs(self.image_hashes, image_hashes, MAX_DUPLICATE_DISTANCE)
        matches = {(index, other_index) for index, other_indices in close_pairs for other_index in other_indices}
        return matches.union(find_copies(self.spectra, image_hashes, contained_only))

    def match_images(self, other: "DatasetStatistics") -> set[tuple[int, int]]:
        """Like `match_hashes`, but more exact: a crop's hash is predicted from the image that contains it."""
        crops = other.match_hashes(self.image_hashes, contained_only=True)
        return self.match_hashes(other.image_hashes, contained_only=True) | {pair[::-1] for pair in crops}

    def count_pixels(self, labels: LabelSet) -> np.ndarray:
        """Return `pixels_NC` converted to the classes of `labels`."""
        return self.pixels_NC @ self.images.labels.make_conversion_matrix(labels)

    def compute_class_frequencies(self, labels: LabelSet) -> np.ndarray:
        """Return (C,) fractions of the pixels that map to a class of `labels`."""
        pixels_C = self.count_pixels(labels).sum(axis=0)
        if not pixels_C.any():
            raise InputError(f"{self.images.title}: has no pixel of any class of {labels.name}; check --labels")
        return pixels_C / pixels_C.sum()

    def require_real_images(self, role: str) -> None:
        if self.generated_indices:
            raise InputError(
                f"{self.images.title}: {self.images.get_name(self.generated_indices[0])} is a generated image "
                f"({len(self.generated_indices)} in total); {role} must be real images"
            )


def scan_dataset(images: LabelledImages, require_labels: bool = True) -> DatasetStatistics:
    def scan_sample(index: int) -> tuple[np.ndarray, Size, str, np.ndarray, bool, bytes]:
        image_HW3, mask_HW = images.read_sample(index)
        pixels_C = count_byte_values(mask_HW)[: len(images.labels)].copy()
        content_hash = hashlib.sha256(np.ascontiguousarray(image_HW3).data)
        content_hash.update(np.ascontiguousarray(mask_HW).data)
        spectrum_FF = compute_spectrum(image_HW3)
        return (
            pixels_C,
            Size.from_array(mask_HW),
            hash_spectrum(spectrum_FF),
            spectrum_FF.astype(np.float16),
            images.is_generated(index),
            content_hash.digest(),
        )

    results = map_with_prefetch(scan_sample, range(len(images)), prefetch_count=8)
    pixel_counts, sizes, image_hashes, spectra, generated_flags, content_hashes = zip(
        *track_progress(results, "Checking images", len(images), transient=True), strict=True
    )
    if isinstance(images, Dataset):
        report_stray_pixels(images)
    if require_labels and not np.any(pixel_counts):
        raise InputError(f"{images.title}: every mask is unlabelled; use a split whose labels are published")
    return DatasetStatistics(
        images=images,
        pixels_NC=np.stack(pixel_counts),
        sizes=list(sizes),
        image_hashes=list(image_hashes),
        spectra=list(spectra),
        generated_indices=np.flatnonzero(generated_flags).tolist(),
        content_hashes=list(content_hashes),
    )
