"""Choosing the entry of the object bank that replaces each person or vehicle of a layout.

Shapes: H and W of the frame, h and w of an object's box, N exemplars, O entries, R regions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from generator.blending import Box
from generator.objects.bank import Cutout, ObjectBank
from generator.objects.candidates import Candidate, OcclusionTest
from generator.objects.classes import OBJECT_CLASSES
from scenemill.core.graph import SceneGraph
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.size import Size

MIN_OBJECT_HEIGHT = 8
_MAX_ASPECT_RATIO_CHANGE = 1.3
_MAX_ILLUMINATION_DISTANCE = 0.5


@dataclass(frozen=True)
class ObjectMatch:
    regions: tuple[int, ...]
    """One region, or those of a rider and of its bike."""
    box: Box
    """Of those regions. The cutout has its height."""
    entry_index: int
    exemplar_index: int
    cutout: Cutout


class ObjectMatcher:
    def __init__(self, bank: ObjectBank, labels: LabelSet) -> None:
        self._bank = bank
        self._occlusion_test = OcclusionTest(labels)
        kinds = [(entry.class_name, entry.bike) for entry in bank.entries]
        self._entry_indices = {kind: np.flatnonzero([other == kind for other in kinds]) for kind in set(kinds)}

    def match_objects(
        self,
        graph: SceneGraph,
        layout: Layout,
        boxes_R4: np.ndarray,
        distances_N: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[ObjectMatch]:
        """Draw uniformly from the entries that fit. `distances_N` is each exemplar's distance in illumination.

        An object whose base is hidden, or that the frame cuts, is left to the network. A whole object scaled to its
        visible part would float above the wall that hides the rest.
        """
        bank = self._bank
        mask_HW = layout.mask_HW
        frame_width = layout.size.width
        is_available_O = distances_N[bank.image_indices_O] <= _MAX_ILLUMINATION_DISTANCE
        for kind, regions in _list_objects(graph):
            regions = tuple(region for region in regions if boxes_R4[region, 2] > boxes_R4[region, 0])
            if kind not in self._entry_indices or not regions or IGNORE in layout.classes_R[list(regions)]:
                continue
            corners_P2 = boxes_R4[list(regions)].reshape(-1, 2)
            (left, top), (right, bottom) = corners_P2.min(axis=0).tolist(), corners_P2.max(axis=0).tolist()
            height = bottom - top
            if height < MIN_OBJECT_HEIGHT or min(left, top, frame_width - right) <= 0:
                continue
            box = np.s_[top:bottom, left:right]
            regions_hw = layout.regions_HW[box]
            outline_hw = (regions_hw == regions[0]) | (regions_hw == regions[-1])
            if not self._occlusion_test.is_grounded(mask_HW, Candidate(box, outline_hw)):
                continue
            indices_O = self._entry_indices[kind]
            aspect_ratio_changes_O = np.abs(np.log(bank.aspect_ratios_O[indices_O] * height / (right - left)))
            indices_O = indices_O[
                is_available_O[indices_O] & (aspect_ratio_changes_O <= np.log(_MAX_ASPECT_RATIO_CHANGE))
            ]
            matches_2O = bank.match_views(indices_O, height, (left + right) / 2, frame_width)
            if len(candidates := np.flatnonzero(matches_2O.any(axis=0))):
                candidate = rng.choice(candidates)
                is_flipped = bool(rng.choice(np.flatnonzero(matches_2O[:, candidate])))
                entry_index = int(indices_O[candidate])
                is_available_O[entry_index] = False
                size = Size(max(1, round(height * bank.aspect_ratios_O[entry_index])), height)
                cutout = bank.make_cutout(entry_index, size, is_flipped)
                if (cutout.classes_hw != IGNORE).any():
                    yield ObjectMatch(regions, box, entry_index, int(bank.image_indices_O[entry_index]), cutout)


def _list_objects(graph: SceneGraph) -> Iterator[tuple[tuple[str, str | None], tuple[int, ...]]]:
    """Yield the class and bike, and the regions, of every person or vehicle. A ridden bike is a part of its rider."""
    class_names = {node.region: node.class_name for node in graph.nodes if node.region}
    riders_by_bike = {bike: rider for rider, bike in graph.find_rider_bike_pairs()}
    for region, class_name in class_names.items():
        if region in riders_by_bike:
            yield ("rider", class_name), (riders_by_bike[region], region)
        elif class_name in OBJECT_CLASSES and class_name != "rider":
            yield (class_name, None), (region,)
