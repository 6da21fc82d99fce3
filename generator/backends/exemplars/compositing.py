"""Compositing patches of real images according to a layout. The U-Net generates the pixels that remain uncovered.

Shapes: R regions, N exemplars, P pixels of a region.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from generator.backends.exemplars.index import ExemplarIndex, ExemplarPatch
from generator.backends.exemplars.object_matching import MIN_OBJECT_HEIGHT, ObjectMatch, ObjectMatcher
from generator.blending import Box, blur_seams, center_box, draw_shadow, expand_box, paste_patch
from generator.objects.bank import ObjectBank
from generator.style.color_statistics import ColorStatistics
from generator.style.image_regions import compute_region_colors, fill_from_nearest, find_nearest_pixels
from scenemill.core.graph import SceneGraph
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.region_maps import RegionRuns
from scenemill.core.source_classes import FIXTURES, OBJECTS

_MIN_BACKGROUND_PIXELS = 100


@dataclass(frozen=True)
class Composite:
    layout: Layout
    """With the outlines of the pasted objects."""
    image_HW3: np.ndarray
    covered_HW: np.ndarray

    def match_region_colors(self, sampled_colors_R3: np.ndarray) -> np.ndarray:
        """Give partly covered regions the mean colour of their covered part, so that the U-Net matches it."""
        region_count = len(sampled_colors_R3)
        covered_regions_HW = np.where(self.covered_HW, self.layout.regions_HW, region_count)
        covered_layout = Layout(covered_regions_HW[::2, ::2], np.zeros(region_count + 1, np.uint8))
        colors_R3, areas_R = compute_region_colors(self.image_HW3[::2, ::2], covered_layout)
        return np.where(areas_R[:region_count, None] > 0, colors_R3[:region_count], sampled_colors_R3)

    def overlay_on(self, generated_HW3: np.ndarray) -> np.ndarray:
        image_HW3 = cv2.copyTo(self.image_HW3, self.covered_HW.view(np.uint8), generated_HW3.copy())
        return blur_seams(image_HW3, (self.layout.regions_HW + np.uint16(1)) * self.covered_HW)


class ExemplarCompositor:
    def __init__(
        self, index: ExemplarIndex, object_bank: ObjectBank, color_statistics: ColorStatistics, labels: LabelSet
    ) -> None:
        self._index = index
        self._matcher = ObjectMatcher(object_bank, labels)
        self._color_statistics = color_statistics
        self._is_object = labels.make_membership_table(OBJECTS)
        self._is_fixture = labels.make_membership_table(FIXTURES)
        self._is_thing = labels.is_thing

    def compose_layout(
        self, graph: SceneGraph | None, layout: Layout, reference_index: int, rng: np.random.Generator
    ) -> Composite:
        """Patches are relit to the illumination of the style's reference image `reference_index`.

        People and vehicles are replaced only if `graph` gives their fine classes.
        """
        distances_N = self._color_statistics.compute_illumination_distances(reference_index)
        classes_R = layout.classes_R
        boxes_R4 = RegionRuns(layout.regions_HW, len(classes_R)).boxes_R4
        matches = list(self._matcher.match_objects(graph, layout, boxes_R4, distances_N, rng)) if graph else []
        fixtures = self._find_fixture_patches(layout, boxes_R4, distances_N, rng)
        replaced_regions = [*fixtures, *(region for match in matches for region in match.regions)]
        is_background_R = ~self._is_object[classes_R]
        is_replaced_R = np.zeros(len(classes_R), bool)
        is_replaced_R[replaced_regions] = True

        def find_regions_behind(box: Box) -> np.ndarray:
            """A person or vehicle whose base is higher in the image is farther. The ego vehicle is unlabelled."""
            return (is_background_R & (classes_R != IGNORE)) | (
                self._is_thing[classes_R] & (boxes_R4[:, 3] < box[0].stop)
            )

        regions_HW = layout.regions_HW.copy()
        erased_boxes = [(match.box, find_regions_behind(match.box)) for match in matches]
        erased_boxes += [(_to_box(boxes_R4[region]), is_background_R) for region in fixtures]
        for box, is_behind_R in erased_boxes:
            _erase_regions(regions_HW[expand_box(box, 2)], is_replaced_R, is_behind_R & ~is_replaced_R)
        composite = Composite(
            replace(layout, regions_HW=regions_HW, cutout_regions=frozenset(replaced_regions)),
            np.zeros((*regions_HW.shape, 3), np.uint8),
            np.zeros(regions_HW.shape, bool),
        )
        runs = RegionRuns(regions_HW, len(classes_R))
        mask_HW = runs.map_regions(classes_R)
        is_filled_R = is_background_R & (classes_R != IGNORE) & (runs.areas_R >= _MIN_BACKGROUND_PIXELS)
        for region in np.flatnonzero(is_filled_R).tolist():
            box = _to_box(runs.boxes_R4[region])
            self._fill_background(composite, region, box, mask_HW, reference_index, distances_N, rng)
        # An object whose base is lower in the image is nearer, so it is pasted later.
        pastes: list[tuple[int, int | ObjectMatch]] = [(boxes_R4[region, 3], region) for region in fixtures]
        pastes += [(match.box[0].stop, match) for match in matches]
        for _, item in sorted(pastes, key=lambda paste: paste[0]):
            if isinstance(item, ObjectMatch):
                self._paste_object(composite, item, reference_index, find_regions_behind(item.box) | is_replaced_R)
            else:
                box = _to_box(boxes_R4[item])
                self._paste_fixture(
                    composite, item, box, fixtures[item], reference_index, is_background_R | is_replaced_R
                )
        return composite

    def _find_fixture_patches(
        self, layout: Layout, boxes_R4: np.ndarray, distances_N: np.ndarray, rng: np.random.Generator
    ) -> dict[int, ExemplarPatch]:
        patches = {}
        is_candidate_R = self._is_fixture[layout.classes_R] & (boxes_R4[:, 3] - boxes_R4[:, 1] >= MIN_OBJECT_HEIGHT)
        for region in np.flatnonzero(is_candidate_R).tolist():
            outline_HW = layout.regions_HW[_to_box(boxes_R4[region])] == region
            class_index = int(layout.classes_R[region])
            if patch := self._index.find_fixture_patch(class_index, outline_HW, layout.size.width, distances_N, rng):
                patches[region] = patch
        return patches

    def _fill_background(
        self,
        composite: Composite,
        region: int,
        box: Box,
        mask_HW: np.ndarray,
        reference_index: int,
        distances_N: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Fill a background region without changing its outline."""
        inside_HW = composite.layout.regions_HW[box] == region
        pixel_indices_P = np.flatnonzero(inside_HW)
        top, left = box[0].start, box[1].start
        height, width = inside_HW.shape
        points_P2 = np.column_stack(
            np.divmod(pixel_indices_P[rng.integers(len(pixel_indices_P), size=128)], width)
        ) + np.array([top, left])
        class_index = int(composite.layout.classes_R[region])
        match = self._index.find_background(class_index, points_P2, mask_HW, distances_N, rng)
        if not match:
            return
        exemplar_index, frame_to_exemplar_23 = match
        box_to_exemplar_23 = frame_to_exemplar_23 @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
        image_HW3, exemplar_mask_HW = self._index.load_exemplar(exemplar_index)
        image_HW3 = cv2.warpAffine(
            image_HW3, box_to_exemplar_23, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        classes_HW = cv2.warpAffine(
            exemplar_mask_HW,
            box_to_exemplar_23,
            (width, height),
            flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
            borderValue=IGNORE,
        )
        # The boundary pixels of a mask often have the colour of the adjacent class.
        visible_HW = cv2.erode((classes_HW == class_index).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        _reflect_into_holes(image_HW3, visible_HW, inside_HW)
        patch = ExemplarPatch(exemplar_index, image_HW3, inside_HW & visible_HW)
        self._relight_and_paste(composite, region, box, patch, reference_index)

    def _paste_object(
        self, composite: Composite, match: ObjectMatch, reference_index: int, is_occludable_R: np.ndarray
    ) -> None:
        """Paste the cutout at the centre of its box, over occludable regions only, and write it to the layout."""
        regions_HW, classes_R = composite.layout.regions_HW, composite.layout.classes_R
        box, columns = center_box(match.box, match.cutout.classes_hw.shape[1], regions_HW.shape[1])
        cutout = match.cutout.crop_columns(columns)
        is_visible_hw = (cutout.classes_hw != IGNORE) & is_occludable_R.take(regions_HW[box])
        first_region, last_region = match.regions[0], match.regions[-1]
        cutout_regions_hw = np.where(cutout.classes_hw == classes_R[first_region], first_region, last_region)
        regions_HW[box][is_visible_hw] = cutout_regions_hw[is_visible_hw]
        draw_shadow(composite.image_HW3, box)
        gains_3 = self._color_statistics.compute_relighting_gains(
            match.exemplar_index, reference_index, classes_R[first_region]
        )
        paste_patch(composite.image_HW3[box], cutout.image_hw3, is_visible_hw, gains_3)
        composite.covered_HW[box] |= is_visible_hw

    def _paste_fixture(
        self,
        composite: Composite,
        region: int,
        box: Box,
        patch: ExemplarPatch,
        reference_index: int,
        is_occludable_R: np.ndarray,
    ) -> None:
        regions_HW = composite.layout.regions_HW
        box, columns = center_box(box, patch.visible_HW.shape[1], regions_HW.shape[1])
        visible_HW = patch.visible_HW[:, columns] & is_occludable_R.take(regions_HW[box])
        regions_HW[box][visible_HW] = region
        clipped_patch = ExemplarPatch(patch.exemplar_index, patch.image_HW3[:, columns], visible_HW)
        self._relight_and_paste(composite, region, box, clipped_patch, reference_index)

    def _relight_and_paste(
        self, composite: Composite, region: int, box: Box, patch: ExemplarPatch, reference_index: int
    ) -> None:
        class_index = composite.layout.classes_R[region]
        gains_3 = self._color_statistics.compute_relighting_gains(patch.exemplar_index, reference_index, class_index)
        paste_patch(composite.image_HW3[box], patch.image_HW3, patch.visible_HW, gains_3)
        composite.covered_HW[box] |= patch.visible_HW


def _to_box(box_4: np.ndarray) -> Box:
    left, top, right, bottom = box_4.tolist()
    return slice(top, bottom), slice(left, right)


def _erase_regions(regions_hw: np.ndarray, is_erased_R: np.ndarray, is_source_R: np.ndarray) -> None:
    """Extend the source regions over the erased ones, in place."""
    if (is_source_hw := is_source_R.take(regions_hw)).any():
        np.copyto(regions_hw, fill_from_nearest(regions_hw, is_source_hw), where=is_erased_R.take(regions_hw))


def _reflect_into_holes(image_HW3: np.ndarray, visible_HW: np.ndarray, inside_HW: np.ndarray) -> None:
    """Fill the `inside_HW` pixels that are not visible by reflection across the nearest edge. Updates both arrays."""
    # The edge is found at half the resolution, which costs a quarter.
    visible_hw = visible_HW[::2, ::2].copy()
    holes_P = np.flatnonzero(inside_HW & ~visible_HW)
    if not (len(holes_P) and visible_hw.any()):
        return
    height, width = visible_HW.shape
    rows_P = holes_P // width
    columns_P = holes_P - rows_P * width
    ranks_P = find_nearest_pixels(visible_hw).take((rows_P >> 1) * visible_hw.shape[1] + (columns_P >> 1))
    edges_P = np.flatnonzero(visible_hw).take(ranks_P)
    edge_rows_P = edges_P // visible_hw.shape[1]
    source_rows_P = 4 * edge_rows_P - rows_P
    source_columns_P = 4 * (edges_P - edge_rows_P * visible_hw.shape[1]) - columns_P
    sources_P = source_rows_P * width + source_columns_P
    is_valid_P = (source_rows_P >= 0) & (source_rows_P < height) & (source_columns_P >= 0) & (source_columns_P < width)
    is_valid_P &= visible_HW.take(sources_P, mode="clip")
    holes_P = holes_P[is_valid_P]
    pixels = image_HW3.view("V3").ravel()
    pixels[holes_P] = pixels.take(sources_P[is_valid_P])
    visible_HW.put(holes_P, True)
