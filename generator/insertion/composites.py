"""Real images with the rare objects of several other real images pasted in, near their original positions.

Shapes: N images, C classes, A pasted classes, R regions, H and W pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from scenemill.core.labels import IGNORE
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.core.source_classes import GROUND, OBJECTS, SOURCE_CLASSES
from scenemill.datasets import DatasetStatistics, LabelledImages
from scenemill.training.scaled_images import ScaledImages

MAX_PASTED_CLASS_FRACTION = 0.03
_SOURCES_PER_IMAGE = 10
_SIMILAR_BRIGHTNESS_QUANTILE = 0.4
_MAX_SCALE = 1.2
_MAX_SHIFT = 0.12
"""A fraction of the image width."""
_HORIZON = 0.55
"""A fraction of the image height. Scaling about it keeps an object's size consistent with its row."""
_SEAM_HEIGHT = 0.01
"""A fraction of the image height. Annotators leave such unlabelled gaps below objects."""
_BACKGROUND = frozenset(SOURCE_CLASSES) - OBJECTS


@dataclass(frozen=True)
class Composite:
    image_HW3: np.ndarray
    mask_HW: np.ndarray
    background_name: str
    background_hash: str
    source_hashes: list[str]
    """Perceptual hashes of the images that regions were copied from."""


class _Regions:
    """The connected components of `is_member_HW`. Region 0 is the rest of the image."""

    def __init__(self, is_member_HW: np.ndarray) -> None:
        count, self.regions_HW = cv2.connectedComponents(is_member_HW.view(np.uint8))
        pixel_indices = np.flatnonzero(is_member_HW)
        last_pixels_R = np.zeros(count, np.intp)
        np.maximum.at(last_pixels_R, self.regions_HW.take(pixel_indices), pixel_indices)
        self.bases_R2 = np.column_stack(np.divmod(last_pixels_R, is_member_HW.shape[1])[::-1])
        """The x and y of each region's lowest pixel. A lower one is nearer to the camera."""

    def find_overlapping(self, selector: np.ndarray | tuple[slice, list[int]]) -> np.ndarray:
        """Return (R,) booleans: whether a region has one of the pixels that `selector` indexes."""
        return np.bincount(self.regions_HW[selector].ravel(), minlength=len(self.bases_R2)) > 0


def list_pasted_classes(labelled: DatasetStatistics) -> list[int]:
    """The rare foreground classes. Pasted fences, which show their source's background, lowered their own IoU."""
    labels = labelled.images.labels
    fractions_C = labelled.compute_class_frequencies(labels)
    is_foreground_C = ~labels.make_membership_table(_BACKGROUND)[: len(labels)]
    return np.flatnonzero(is_foreground_C & (fractions_C > 0) & (fractions_C < MAX_PASTED_CLASS_FRACTION)).tolist()


class CompositeImages(LabelledImages):
    """Each image is computed when it is read, from `seed` and its index alone."""

    def __init__(
        self,
        datasets: Sequence[DatasetStatistics],
        class_indices: list[int],
        count: int,
        seed: int,
        width: int | None = None,
    ) -> None:
        """`datasets` share a label set, and supply both the backgrounds and the objects of `class_indices`.

        With `width`, their images are resized to it and decoded only once.
        """
        self.title = f"composites of {datasets[0].images.title}"
        self.labels = labels = datasets[0].images.labels
        self._count = count
        self._seed = seed
        self._samples = [(dataset.images, index) for dataset in datasets for index in range(len(dataset.images))]
        self._scaled = ScaledImages([dataset.images for dataset in datasets], width, labels) if width else None
        self._hashes = [image_hash for dataset in datasets for image_hash in dataset.image_hashes]
        self._brightness_N = np.array([spectrum[0, 0] for dataset in datasets for spectrum in dataset.spectra], float)
        self._background_order = make_rng("composite backgrounds", seed).permutation(len(self._samples))
        # Each dataset supplies an equal part of a class, so that a few true labels are not lost among pseudo-labels.
        weights = [np.sqrt(dataset.pixels_NC[:, class_indices]) for dataset in datasets]
        self._weights_NA = np.concatenate([part / part.sum(axis=0).clip(min=1) for part in weights])
        self._is_pasted = np.isin(np.arange(IGNORE + 1), class_indices)
        self._is_ground = labels.make_membership_table(GROUND)

    def __len__(self) -> int:
        return self._count

    def get_name(self, index: int) -> str:
        return f"composite {index}"

    def is_generated(self, index: int) -> bool:
        return True

    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        composite = self.create_composite(index)
        return composite.image_HW3, composite.mask_HW

    def create_composite(self, index: int) -> Composite:
        rng = make_rng("composite", self._seed, index)
        background_index = int(self._background_order[index % len(self._samples)])
        image_HW3, background_mask_HW = self._read_real_sample(background_index)
        image_HW3, mask_HW = image_HW3.copy(), background_mask_HW.copy()
        objects = _Regions((self._is_pasted | self.labels.is_thing)[mask_HW])
        base_rows_HW = objects.bases_R2[:, 1].astype(np.float32)[objects.regions_HW]
        base_rows_HW[mask_HW == IGNORE] = np.inf  # Nothing is pasted over the ego vehicle.
        source_hashes = set()
        for source_index in self._sample_sources(background_index, rng):
            source_HW3, source_mask_HW, source_rows_HW = self._warp_source(source_index, background_mask_HW, rng)
            is_visible_HW = source_rows_HW > base_rows_HW
            if is_visible_HW.any():
                opacity_HW = cv2.GaussianBlur(is_visible_HW.astype(np.float32), (3, 3), 0.6)
                image_HW3 = cv2.blendLinear(source_HW3, image_HW3, opacity_HW, 1 - opacity_HW)
                np.copyto(mask_HW, source_mask_HW, where=is_visible_HW)
                np.maximum(base_rows_HW, source_rows_HW, out=base_rows_HW)
                source_hashes.add(self._hashes[source_index])
        images, image_index = self._samples[background_index]
        name = images.get_name(image_index)
        return Composite(image_HW3, mask_HW, name, self._hashes[background_index], sorted(source_hashes))

    def _read_real_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        images, image_index = self._samples[index]
        return self._scaled[index] if self._scaled else images.read_sample(image_index)

    def _sample_sources(self, background_index: int, rng: np.random.Generator) -> list[int]:
        """Each source is drawn for one class, among the images of a similar brightness."""
        distances_N = np.abs(self._brightness_N - self._brightness_N[background_index])
        is_similar_N = distances_N <= np.quantile(distances_N, _SIMILAR_BRIGHTNESS_QUANTILE)
        weights_AN = [weights_N for weights_N in self._weights_NA.T * is_similar_N if weights_N.any()]
        return [
            int(rng.choice(len(distances_N), p=weights_AN[column] / weights_AN[column].sum()))
            for column in np.resize(rng.permutation(len(weights_AN)), _SOURCES_PER_IMAGE if weights_AN else 0)
        ]

    def _warp_source(
        self, source_index: int, background_mask_HW: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the source's image, mask and base rows in the background's frame. A row of 0 is not pasted."""
        image_HW3, mask_HW = self._read_real_sample(source_index)
        size = Size.from_array(background_mask_HW)
        transform_23 = _sample_transform(Size.from_array(mask_HW), size, rng)
        regions = _Regions(self._is_pasted[mask_HW])
        bases_R2 = regions.bases_R2 @ transform_23[:, :2].T + transform_23[:, 2]
        is_grounded_R = self._is_ground[_get_classes_below(mask_HW, regions.bases_R2)]
        is_valid_R = is_grounded_R == self._is_ground[_get_classes_below(background_mask_HW, bases_R2)]
        # A person or vehicle that is off the ground or at the image's side is a fragment.
        is_whole_R = is_grounded_R & ~regions.find_overlapping((slice(None), [0, -1]))
        is_valid_R &= is_whole_R | ~regions.find_overlapping(self.labels.is_thing[mask_HW])
        is_valid_R[0] = False
        base_rows_HW = (bases_R2[:, 1] * is_valid_R).astype(np.float32)[regions.regions_HW]
        return (
            cv2.warpAffine(image_HW3, transform_23, size, borderMode=cv2.BORDER_REPLICATE),
            cv2.warpAffine(mask_HW, transform_23, size, flags=cv2.INTER_NEAREST),
            cv2.warpAffine(base_rows_HW, transform_23, size, flags=cv2.INTER_NEAREST),
        )


def _sample_transform(source_size: Size, target_size: Size, rng: np.random.Generator) -> np.ndarray:
    """Return a (2, 3) affine matrix with a random flip, scale and horizontal shift."""
    scale = target_size.width / source_size.width * _MAX_SCALE ** rng.uniform(-1, 1)
    scales_2 = np.array([rng.choice([-scale, scale]), scale])
    target_center_2 = np.multiply(target_size, (0.5 + rng.uniform(-_MAX_SHIFT, _MAX_SHIFT), _HORIZON))
    return np.column_stack([np.diag(scales_2), target_center_2 - scales_2 * source_size * (0.5, _HORIZON)])


def _get_classes_below(mask_HW: np.ndarray, points_R2: np.ndarray) -> np.ndarray:
    height, width = mask_HW.shape
    below_R2 = np.add(points_R2, (0, 1 + _SEAM_HEIGHT * height))
    columns_R, rows_R = below_R2.clip(0, (width - 1, height - 1)).astype(int).T
    return mask_HW[rows_R, columns_R]
