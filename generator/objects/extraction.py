"""Finding and measuring the whole, single objects of one labelled image."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from generator.insertion.model import PlacementModel
from generator.insertion.placement import PlacementPredictor
from generator.objects.bank import MAX_HEAD_WIDTH, BankEntry, compute_azimuths
from generator.objects.candidates import Candidate, OcclusionTest, find_components
from generator.objects.classes import BIKE_CLASSES, OBJECT_CLASSES, VEHICLE_CLASSES, get_class_indices
from generator.objects.lighting import measure_ground, measure_illumination
from generator.objects.verification import Detection, classify_candidate
from generator.style.image_regions import fill_unlabelled_seams
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.perceptual_hash import compute_perceptual_hash
from scenemill.core.source_classes import GROUND, OBJECTS

_MIN_HEIGHT = 28
_MIN_HEIGHT_FRACTION = 1 / 15
_RIDER_FRACTION_RANGE = 0.25, 0.92
"""Of the pixels of a rider with its bike."""
_MIN_VEHICLE_SOLIDITY = 0.88
"""Of the part above the wheels."""
_MAX_NOTCH_FRACTION = 0.01
_HEAD_HEIGHT = 0.09
"""As a fraction of a person's height."""
_MAX_HOLE_FRACTION = 0.02
"""An unlabelled bag or load would leave a hole in the cutout."""
_MEASUREMENT_WEIGHT = 0.8
"""Of an object's measured height, against the middle of its class's range."""


class ObjectExtractor:
    def __init__(self, labels: LabelSet, detect_objects: Callable[[np.ndarray, Candidate], list[Detection]]) -> None:
        self._labels = labels
        self._detect_objects = detect_objects
        self._occlusion_test = OcclusionTest(labels)
        self._is_ground = labels.make_membership_table(GROUND)
        self._is_object = labels.make_membership_table(OBJECTS)

    def extract_objects(
        self, image_HW3: np.ndarray, mask_HW: np.ndarray, class_indices: tuple[int, ...]
    ) -> tuple[list[BankEntry], int]:
        """Return the objects whose pixels have `class_indices`, and how many candidates the detector examined."""
        class_names = [name for name in OBJECT_CLASSES if get_class_indices(name, self._labels) == class_indices]
        candidates = self._find_candidates(mask_HW, class_indices, class_names)
        entries = (self._verify_candidate(image_HW3, mask_HW, candidate, class_names) for candidate in candidates)
        return [entry for entry in entries if entry], len(candidates)

    def _verify_candidate(
        self, image_HW3: np.ndarray, mask_HW: np.ndarray, candidate: Candidate, class_names: list[str]
    ) -> BankEntry | None:
        detections = self._detect_objects(image_HW3, candidate)
        fine_class = classify_candidate(candidate.outline_hw, detections, class_names)
        if not fine_class:
            return None
        measured_height_m = self._measure_height(mask_HW, candidate)
        # The detector takes a van for a bus, and an off-road car for a truck.
        plausible_names = [name for name in class_names if measured_height_m >= OBJECT_CLASSES[name].height_range_m[0]]
        fine_class = classify_candidate(candidate.outline_hw, detections, plausible_names) or fine_class
        height_range_m = OBJECT_CLASSES[fine_class.class_name].height_range_m
        height_m = np.average(
            [np.clip(measured_height_m, *height_range_m), np.mean(height_range_m)],
            weights=[_MEASUREMENT_WEIGHT, 1 - _MEASUREMENT_WEIGHT],
        )
        rows, columns = candidate.box
        frame_width = mask_HW.shape[1]
        return BankEntry(
            image_hash=compute_perceptual_hash(image_HW3),
            class_name=fine_class.class_name,
            bike=fine_class.bike and (self._get_labelled_bike(mask_HW, candidate) or fine_class.bike),
            box=(columns.start, rows.start, columns.stop, rows.stop),
            frame_width=frame_width,
            head_width=_measure_head_width(candidate.outline_hw) if fine_class.class_name == "person" else None,
            height_m=round(float(height_m), 2),
            azimuth=float(compute_azimuths(np.array((columns.start + columns.stop) / 2), frame_width)),
            illumination=measure_illumination(image_HW3).tolist(),
            ground_color=measure_ground(image_HW3, mask_HW, self._is_ground, candidate.box).tolist(),
        )

    def _find_candidates(
        self, mask_HW: np.ndarray, class_indices: tuple[int, ...], class_names: list[str]
    ) -> list[Candidate]:
        min_height = max(_MIN_HEIGHT, round(_MIN_HEIGHT_FRACTION * len(mask_HW)))
        candidates = [
            candidate
            for candidate in find_components(mask_HW, class_indices, min_height)
            if self._has_plausible_parts(mask_HW, candidate, class_indices, class_names)
        ]
        if not candidates:
            return []
        filled_HW = fill_unlabelled_seams(mask_HW)
        return [
            candidate
            for candidate in candidates
            if self._occlusion_test.is_unoccluded(filled_HW, candidate) and not _has_unlabelled_hole(mask_HW, candidate)
        ]

    def _has_plausible_parts(
        self, mask_HW: np.ndarray, candidate: Candidate, class_indices: tuple[int, ...], class_names: list[str]
    ) -> bool:
        outline_hw = candidate.outline_hw
        classes_hw = mask_HW[candidate.box]
        if len(class_indices) > 1:
            min_fraction, max_fraction = _RIDER_FRACTION_RANGE
            return bool(min_fraction <= np.mean(classes_hw[outline_hw] == class_indices[0]) <= max_fraction)
        if set(class_names) <= set(BIKE_CLASSES):
            # A rider hides a part of its bike.
            return not (classes_hw == self._labels.get_class_index("rider"))[~outline_hw].any()
        if set(class_names) <= set(VEHICLE_CLASSES):
            # Most rows of vehicles are concave, and this is cheaper than the detector.
            body_hw = outline_hw[: 3 * len(outline_hw) // 4].view(np.uint8)
            hull_hw = cv2.fillConvexPoly(np.zeros_like(body_hw), cv2.convexHull(cv2.findNonZero(body_hw)), 1)
            # A person or a bollard in front cuts a notch that has the vehicle on its left, on its right and above it.
            is_notch_hw = _find_enclosed_pixels(outline_hw.T).T & np.logical_or.accumulate(outline_hw)
            is_notch_hw &= self._is_object[classes_hw] & ~outline_hw
            is_convex = body_hw.sum() >= _MIN_VEHICLE_SOLIDITY * hull_hw.sum()
            return bool(is_convex and is_notch_hw.sum() <= _MAX_NOTCH_FRACTION * outline_hw.sum())
        if class_names == ["person"]:
            return _measure_head_width(outline_hw) <= MAX_HEAD_WIDTH
        return True

    def _get_labelled_bike(self, mask_HW: np.ndarray, candidate: Candidate) -> str | None:
        """Return None unless the mask has exactly one class of bike."""
        classes = mask_HW[candidate.box][candidate.outline_hw]
        names = [name for name in BIKE_CLASSES if self._labels.get_class_index(name) in classes]
        return names[0] if len(names) == 1 and len(get_class_indices("rider", self._labels)) > 1 else None

    def _measure_height(self, mask_HW: np.ndarray, candidate: Candidate) -> float:
        """In metres, from the perspective that the placement model estimates from everything else in the image."""
        rows, _ = candidate.box
        context_HW = mask_HW.copy()
        context_HW[candidate.box][candidate.outline_hw] = IGNORE
        horizon, slope = self._placement_predictor.estimate_perspective(context_HW)
        return (rows.stop - rows.start) / max(1e-3, slope * (rows.stop - horizon * len(mask_HW)))

    @cached_property
    def _placement_predictor(self) -> PlacementPredictor:
        return PlacementPredictor(PlacementModel.load(), self._labels)


def _measure_head_width(outline_hw: np.ndarray) -> float:
    return round(float(outline_hw[: round(_HEAD_HEIGHT * len(outline_hw))].sum(axis=1).max() / len(outline_hw)), 3)


def _find_enclosed_pixels(outline_hw: np.ndarray) -> np.ndarray:
    """Return the pixels that have the object above and below them."""
    return np.logical_or.accumulate(outline_hw) & np.logical_or.accumulate(outline_hw[::-1])[::-1]


def _has_unlabelled_hole(mask_HW: np.ndarray, candidate: Candidate) -> bool:
    outline_hw = candidate.outline_hw
    is_hole_hw = (_find_enclosed_pixels(outline_hw) & (mask_HW[candidate.box] == IGNORE)).view(np.uint8)
    # The opening removes the seams that annotators leave along edges.
    hole_area = cv2.morphologyEx(is_hole_hw, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).sum()
    return bool(hole_area > _MAX_HOLE_FRACTION * outline_hw.sum())
