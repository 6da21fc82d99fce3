"""Per-class colour statistics of a style's reference images.

In training, the generator is conditioned on every region's mean colour, so it never averages over daylight and dusk.
At inference, we sample one reference image's class colours, and perturb every region by its class's covariance.

Shapes: N reference images, C classes followed by unlabelled, R regions. Colours are logarithms, in which illumination
is additive.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from generator.style.image_regions import compute_region_colors, extract_layout
from scenemill.core.layout import Layout

MAX_REFERENCE_IMAGES = 512
_NEIGHBOR_COUNT = 100
_BLACK_LEVEL = 8
_MIN_CLASS_PIXELS = 50


@dataclass(frozen=True)
class ColorStatistics:
    colors_NC3: np.ndarray
    covariance_roots_C33: np.ndarray
    """Square roots of the covariance of a region's colour around its class's mean in the same image."""
    conditions_N: np.ndarray | None = None
    """Indices into the style's conditions, if it has any."""

    @classmethod
    def from_palette(cls, colors_C3: np.ndarray) -> Self:
        """Return one reference with the RGB `colors_C3` and zero variance."""
        log_colors_C3 = np.log(colors_C3.astype(np.float32) + _BLACK_LEVEL)
        return cls(log_colors_C3[None], np.zeros((len(colors_C3), 3, 3), np.float32))

    def append_image(self, image_HW3: np.ndarray, mask_HW: np.ndarray) -> "ColorStatistics":
        """Return a copy with the image as its last reference. Absent classes come, relit, from the nearest one."""
        class_count = self.colors_NC3.shape[1]
        class_layout = Layout(np.minimum(mask_HW[::4, ::4], class_count - 1), np.arange(class_count))
        rgb_colors_C3, areas_C = compute_region_colors(image_HW3[::4, ::4], class_layout)
        colors_C3 = np.log(rgb_colors_C3 + _BLACK_LEVEL)
        is_present_C = areas_C >= min(_MIN_CLASS_PIXELS, areas_C.max())
        differences_NC3 = (colors_C3 - self.colors_NC3)[:, is_present_C]
        nearest = np.abs(differences_NC3).mean(axis=(1, 2)).argmin()
        colors_C3[~is_present_C] = self.colors_NC3[nearest, ~is_present_C] + np.median(differences_NC3[nearest], axis=0)
        return ColorStatistics(np.vstack([self.colors_NC3, colors_C3[None]]), self.covariance_roots_C33)

    def sample_reference(self, rng: np.random.Generator, condition_index: int | None = None) -> int:
        if condition_index is None:
            return int(rng.integers(len(self.colors_NC3)))
        return int(rng.choice(np.flatnonzero(self.conditions_N == condition_index)))

    def compute_illumination_distances(self, reference_index: int) -> np.ndarray:
        """Return (N,) distances from reference `reference_index`; infinite for references with another condition."""
        distances_N = np.abs(self.colors_NC3 - self.colors_NC3[reference_index]).mean(axis=(1, 2))
        if self.conditions_N is None:
            return distances_N
        return np.where(self.conditions_N == self.conditions_N[reference_index], distances_N, np.inf)

    def compute_relighting_gains(self, source_index: int, target_index: int, class_index: int) -> np.ndarray:
        """Return the (3,) RGB gains that convert a patch from one reference's illumination to another's."""
        differences_C3 = self.colors_NC3[target_index] - self.colors_NC3[source_index]
        # Limited to the change of the patch's class, so that a white sky stays white over a darker street.
        limits_3 = differences_C3[class_index]
        # np.median is several times slower on so few values.
        sorted_C3 = np.sort(differences_C3, axis=0)
        medians_3 = (sorted_C3[(len(sorted_C3) - 1) // 2] + sorted_C3[len(sorted_C3) // 2]) / 2
        return np.exp(np.minimum(np.maximum(medians_3, np.minimum(limits_3, 0)), np.maximum(limits_3, 0)))

    def sample_region_colors(
        self, reference_index: int, classes_R: np.ndarray, is_thing_R: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (R, 3) RGB colours in [0, 255]."""
        classes_R = np.minimum(classes_R, len(self.covariance_roots_C33) - 1)
        # People and vehicles take their colours from other references of similar illumination, so that cars differ.
        distances_N = self.compute_illumination_distances(reference_index)
        neighbors = distances_N.argsort()[: min(_NEIGHBOR_COUNT, np.isfinite(distances_N).sum())]
        sources_R = np.where(is_thing_R, rng.spawn(1)[0].choice(neighbors, len(classes_R)), reference_index)
        illumination_R3 = np.median(self.colors_NC3[reference_index] - self.colors_NC3[sources_R], axis=1)
        colors_R3 = self.colors_NC3[sources_R, classes_R] + illumination_R3
        noise_R31 = rng.standard_normal((len(classes_R), 3, 1)).clip(-2, 2)
        colors_R3 = colors_R3 + (self.covariance_roots_C33[classes_R] @ noise_R31)[..., 0]
        return np.clip(np.exp(colors_R3) - _BLACK_LEVEL, 0, 255)


def compute_color_statistics(samples: Iterable[tuple[np.ndarray, np.ndarray]], class_count: int) -> ColorStatistics:
    """Every (image, mask) of `samples` becomes one reference."""
    references = []
    scatter_C33 = np.zeros((class_count + 1, 3, 3))
    total_areas_C = np.zeros(class_count + 1)
    for image, mask in samples:
        layout = extract_layout(mask)
        colors_R3, areas_R = compute_region_colors(image, layout)
        colors_R3 = np.log(colors_R3 + _BLACK_LEVEL)
        means_C3 = np.full((class_count + 1, 3), np.nan)
        for class_index in range(class_count + 1):
            class_areas_R = areas_R * (np.minimum(layout.classes_R, class_count) == class_index)
            if class_areas_R.sum() >= _MIN_CLASS_PIXELS:
                means_C3[class_index] = np.average(colors_R3, axis=0, weights=class_areas_R)
                deviations_R3 = colors_R3 - means_C3[class_index]
                scatter_C33[class_index] += (deviations_R3.T * class_areas_R) @ deviations_R3
                total_areas_C[class_index] += class_areas_R.sum()
        references.append(means_C3)
    variances, axes = np.linalg.eigh(scatter_C33 / np.maximum(total_areas_C, 1)[:, None, None])
    covariance_roots_C33 = axes * np.sqrt(variances.clip(0))[:, None]
    colors_NC3 = _impute_absent_classes(np.stack(references))
    return ColorStatistics(colors_NC3.astype(np.float32), covariance_roots_C33.astype(np.float32))


def _impute_absent_classes(colors_NC3: np.ndarray) -> np.ndarray:
    """Replace NaN colours with those of the nearest reference that contains the class."""
    is_present_NC = ~np.isnan(colors_NC3[..., 0])
    imputed_NC3 = colors_NC3.copy()
    for colors_C3, is_present_C in zip(imputed_NC3, is_present_NC, strict=True):
        common_counts_N = (is_present_NC & is_present_C).sum(axis=1)
        distances_N = (np.nansum((colors_NC3 - colors_C3) ** 2, axis=(1, 2)) + 0.1) / (common_counts_N + 1e-3)
        for class_index in np.flatnonzero(~is_present_C):
            nearest = np.where(is_present_NC[:, class_index], distances_N, np.inf).argmin()
            colors_C3[class_index] = colors_NC3[nearest, class_index]
    return np.nan_to_num(imputed_NC3, nan=np.log(96))
