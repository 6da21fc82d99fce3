"""Sequential insertion of objects into a labelled image.

Shapes: H and W of the frame, h and w of an object's box, R regions, K locations, O entries of the object bank.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from generator.blending import blend_patch, blur_seams, draw_contact_shadow, expand_box
from generator.insertion.inpainting import ObjectInpainter
from generator.insertion.occlusion import OcclusionEstimator
from generator.insertion.placement import (
    PlacementLocations,
    PlacementPredictor,
    PlacementProposal,
    PlacementRequest,
    PlacementSession,
)
from generator.objects.bank import Cutout, ObjectBank
from generator.objects.classes import OBJECT_CLASSES, VEHICLE_CLASSES
from generator.objects.lighting import compute_relighting_gains, measure_ground, measure_illumination
from generator.style.image_regions import find_connected_regions
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.layout import Layout
from scenemill.core.region_maps import RegionRuns, meets_min_object_size
from scenemill.core.source_classes import GROUND

BLEND_MARGIN = 4
"""Pixels farther than this from an inserted object do not change."""
_MAX_ILLUMINATION_CHANGE = 0.4
"""The log ratio by which the light of a cutout's image may differ from that of the target."""
_STRICT_IMAGE_COUNT = 5
_MAX_ATTEMPTS = 3
_MAX_OUTLINE_PROPOSALS = 80
_MAX_ENTRIES = 8
_MAX_PROPOSALS_PER_ENTRY = 12
_LOG_HEIGHT_NOISE = 0.03
_MAX_AMBIGUOUS_FRACTION = 0.01
_MIN_VISIBLE_FRACTION = 0.85
_MIN_CONSTRAINED_VISIBLE_FRACTION = 0.6
_MAX_OCCLUDED_FRACTION = 0.5


@dataclass(frozen=True)
class InsertionStep:
    """The scene after one insertion."""

    image_HW3: np.ndarray
    layout: Layout
    regions: range
    """The inserted regions. A rider and its bike are two if the label set distinguishes them."""
    proposal: PlacementProposal
    entry_index: int | None
    """Into the object bank; None if the network generated the object."""


@dataclass(frozen=True)
class _Placement:
    proposal: PlacementProposal
    classes_hw: np.ndarray
    """IGNORE where the object is absent or occluded."""
    is_occluded_hw: np.ndarray
    entry_index: int | None = None
    cutout: Cutout | None = None


class _PlacementValidator:
    """Decides whether an object fits among those that the scene has."""

    def __init__(self, layout: Layout, mask_HW: np.ndarray, labels: LabelSet, first_inserted_region: int) -> None:
        self._regions_HW = layout.regions_HW
        self._occlusion = OcclusionEstimator(mask_HW, labels)
        areas_R = RegionRuns(layout.regions_HW, len(layout.classes_R)).areas_R
        # Original objects may become partly occluded. Inserted objects may not, which guarantees their visibility.
        self._max_occluded_areas_R = np.where(
            labels.is_thing[layout.classes_R], _MAX_OCCLUDED_FRACTION * areas_R, np.inf
        )
        self._max_occluded_areas_R[first_inserted_region:] = 0

    def find_occluded_pixels(
        self, request: PlacementRequest, proposal: PlacementProposal, outline_hw: np.ndarray
    ) -> np.ndarray | None:
        """Return the (h, w) pixels of the box that nearer things cover, or None if the object does not fit."""
        length_m = OBJECT_CLASSES[request.class_name].length_m
        is_occluded_hw, is_ambiguous_hw = self._occlusion.find_occluders(
            proposal.box, proposal.horizon, 0 if request.cost_function else length_m / (proposal.distance + length_m)
        )
        is_visible_hw = outline_hw & ~is_occluded_hw
        area, visible_area = np.count_nonzero(outline_hw), np.count_nonzero(is_visible_hw)
        min_fraction = _MIN_CONSTRAINED_VISIBLE_FRACTION if request.cost_function else _MIN_VISIBLE_FRACTION
        covered_regions = self._regions_HW[proposal.box][is_visible_hw]
        is_valid = (
            np.count_nonzero(is_visible_hw & is_ambiguous_hw) <= _MAX_AMBIGUOUS_FRACTION * area
            and visible_area >= max(1, min_fraction * area)
            and (
                request.cost_function
                or meets_min_object_size(np.array(visible_area), np.array(is_visible_hw.any(1).sum()))
            )
            and (
                np.bincount(covered_regions, minlength=len(self._max_occluded_areas_R)) <= self._max_occluded_areas_R
            ).all()
        )
        return is_occluded_hw if is_valid else None


class ObjectInserter:
    def __init__(
        self,
        predictor: PlacementPredictor,
        labels: LabelSet,
        inpainter: ObjectInpainter | None,
        object_bank: ObjectBank | None,
    ) -> None:
        """Without `inpainter`, every object is a cutout."""
        self._predictor = predictor
        self._labels = labels
        self._inpainter = inpainter
        self._object_bank = object_bank
        self._is_ground = labels.make_membership_table(GROUND)

    def insert_objects(
        self,
        image_HW3: np.ndarray,
        mask_HW: np.ndarray,
        requests: Sequence[PlacementRequest],
        backend: str,
        rng: np.random.Generator,
        sequence_index: int | None = None,
        skipped_count: int = _STRICT_IMAGE_COUNT,
    ) -> list[InsertionStep] | None:
        """Return one step per request, or None if any request has no plausible location.

        Consecutive values of `sequence_index` try consecutive entries of the bank first, which uses them evenly.
        `skipped_count` is the number of images that the caller has already given up for this one. For the first few,
        no object is generated that the bank could supply. After them, cutouts from ever less similar light are used.
        """
        if (mask_HW == IGNORE).all():
            return None
        illumination_3 = measure_illumination(image_HW3)
        bank = None if backend == "neural" else self._object_bank
        is_available_O = np.zeros(0, bool)
        generated_names = {request.class_name for request in requests} if self._inpainter else set()
        if bank:
            max_illumination_change = _MAX_ILLUMINATION_CHANGE * max(1, skipped_count / _STRICT_IMAGE_COUNT)
            is_available_O = np.abs(bank.illuminations_O3 - illumination_3).mean(axis=1) <= max_illumination_change
            if skipped_count < _STRICT_IMAGE_COUNT:
                generated_names = {name for name in generated_names if not bank.count_entries(name)}
            cutout_names = {request.class_name for request in requests} - generated_names
            if not all(is_available_O[bank.list_entry_indices(name)].any() for name in cutout_names):
                return None
        session = PlacementSession(self._predictor, mask_HW, requests)
        initial_layout = find_connected_regions(mask_HW, 1, label_small_components=True)
        for _ in range(_MAX_ATTEMPTS):
            steps: list[InsertionStep] = []
            current_image_HW3, current_mask_HW, layout = image_HW3, mask_HW.copy(), initial_layout
            for request in requests:
                locations = session.predict_locations(current_mask_HW, [step.proposal for step in steps], rng)
                validator = _PlacementValidator(layout, current_mask_HW, self._labels, len(initial_layout.classes_R))
                entry_indices = (
                    self._order_entries(requests, steps, is_available_O, sequence_index, rng) if bank else []
                )
                placement = self._find_placement(
                    locations, validator, entry_indices, request.class_name in generated_names, rng
                )
                if placement is None:
                    break
                step = self._composite_object(
                    current_image_HW3, current_mask_HW, layout, request, placement, illumination_3, rng
                )
                steps.append(step)
                current_image_HW3, layout = step.image_HW3, step.layout
            else:
                return steps
        return None

    def _order_entries(
        self,
        requests: Sequence[PlacementRequest],
        steps: list[InsertionStep],
        is_available_O: np.ndarray,
        sequence_index: int | None,
        rng: np.random.Generator,
    ) -> list[int]:
        """Return the entries to try for the next request. One that the image already shows comes last."""
        assert self._object_bank
        class_names = [request.class_name for request in requests]
        class_name = class_names[len(steps)]
        indices = self._object_bank.list_entry_indices(class_name)
        keys = rng.random(len(indices))
        if sequence_index is not None and len(indices):
            draw_index = sequence_index * class_names.count(class_name) + class_names[: len(steps)].count(class_name)
            keys[draw_index % len(indices)] = -1
        keys[np.isin(indices, [step.entry_index for step in steps if step.entry_index is not None])] += 2
        indices = indices[keys.argsort()]
        return indices[is_available_O[indices]][:_MAX_ENTRIES].tolist()

    def _find_placement(
        self,
        locations: PlacementLocations,
        validator: _PlacementValidator,
        entry_indices: list[int],
        may_generate: bool,
        rng: np.random.Generator,
    ) -> _Placement | None:
        """Prefer a cutout, unless a generated object would meet the request's constraints better."""
        cutouts = (
            placement
            for entry_index in entry_indices
            for placement in itertools.islice(self._place_cutout(locations, validator, entry_index, rng), 1)
        )
        outlines = itertools.islice(self._place_outline(locations, validator, rng), int(may_generate))
        placements = []
        for placement in itertools.chain(cutouts, outlines):
            if not placement.proposal.cost:
                return placement
            placements.append(placement)
        return min(placements, key=lambda placement: placement.proposal.cost, default=None)

    def _place_cutout(
        self, locations: PlacementLocations, validator: _PlacementValidator, entry_index: int, rng: np.random.Generator
    ) -> Iterator[_Placement]:
        """The entry's real height gives its size at each location, and its viewpoint limits the locations."""
        bank = self._object_bank
        assert bank
        width, height = locations.size
        height_m = bank.entries[entry_index].height_m * np.exp(rng.normal(0, _LOG_HEIGHT_NOISE))
        heights_K = height_m * locations.scales_K * height
        flip_index = int(rng.integers(2))
        matches_2K = bank.match_views(entry_index, heights_K, locations.ground_points_K2[:, 0] * width, width)
        sizes_K2 = np.outer(heights_K, (bank.aspect_ratios_O[entry_index], 1))
        proposals = locations.propose_boxes(sizes_K2, matches_2K.any(axis=0), rng)
        for proposal in itertools.islice(proposals, _MAX_PROPOSALS_PER_ENTRY):
            _, columns = proposal.box
            errors_2 = bank.compute_azimuth_errors(entry_index, (columns.start + columns.stop) / 2, width)
            is_flipped = bool(flip_index if errors_2.max() <= 1 else errors_2.argmin())
            cutout = bank.make_cutout(entry_index, proposal.size, is_flipped)
            is_occluded_hw = validator.find_occluded_pixels(locations.request, proposal, cutout.classes_hw != IGNORE)
            if is_occluded_hw is not None:
                classes_hw = np.where(is_occluded_hw, np.uint8(IGNORE), cutout.classes_hw)
                yield _Placement(proposal, classes_hw, is_occluded_hw, entry_index, cutout)

    def _place_outline(
        self, locations: PlacementLocations, validator: _PlacementValidator, rng: np.random.Generator
    ) -> Iterator[_Placement]:
        request = locations.request
        if not (self._inpainter and self._inpainter.can_generate(request.class_name)):
            return
        class_index = np.uint8(self._labels.get_class_index(request.class_name))
        for proposal in itertools.islice(locations.propose_outlines(rng), _MAX_OUTLINE_PROPOSALS):
            assert proposal.outline_HW is not None
            is_occluded_hw = validator.find_occluded_pixels(request, proposal, proposal.outline_HW)
            if is_occluded_hw is not None:
                classes_hw = np.where(proposal.outline_HW & ~is_occluded_hw, class_index, np.uint8(IGNORE))
                yield _Placement(proposal, classes_hw, is_occluded_hw)

    def _composite_object(
        self,
        input_image_HW3: np.ndarray,
        mask_HW: np.ndarray,
        layout: Layout,
        request: PlacementRequest,
        placement: _Placement,
        illumination_3: np.ndarray,
        rng: np.random.Generator,
    ) -> InsertionStep:
        """Also writes the object to `mask_HW`."""
        box = placement.proposal.box
        is_visible_hw = placement.classes_hw != IGNORE
        object_classes, region_offsets = np.unique(placement.classes_hw[is_visible_hw], return_inverse=True)
        first_region = len(layout.classes_R)
        regions_HW = layout.regions_HW.copy()
        regions_HW[box][is_visible_hw] = first_region + region_offsets
        output_layout = Layout(regions_HW, np.append(layout.classes_R, object_classes))

        image_HW3 = input_image_HW3.copy()
        window = expand_box(box, BLEND_MARGIN)
        is_inserted_hw = regions_HW[window] >= first_region
        is_vehicle = request.class_name in VEHICLE_CLASSES
        draw_contact_shadow(
            image_HW3[window], is_inserted_hw, self._is_ground[mask_HW[window]], BLEND_MARGIN, is_vehicle
        )
        if placement.cutout and placement.entry_index is not None:
            assert self._object_bank
            entry = self._object_bank.entries[placement.entry_index]
            ground_3 = measure_ground(input_image_HW3, mask_HW, self._is_ground, box)
            gains_3 = compute_relighting_gains(illumination_3 - entry.illumination, ground_3 - entry.ground_color)
            # The soft edge of a part that is too thin for the mask must stay within the margin.
            is_near_hw = cv2.dilate(is_visible_hw.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
            opacity_hw = placement.cutout.opacity_hw * (is_near_hw & ~placement.is_occluded_hw)
            blend_patch(image_HW3[box], placement.cutout.image_hw3, opacity_hw, gains_3)
        else:
            assert self._inpainter
            is_inserted_HW = regions_HW >= first_region
            image_HW3 = self._inpainter.inpaint_object(image_HW3, mask_HW, is_inserted_HW, request.class_name, rng)
            image_HW3[window] = blur_seams(image_HW3[window].copy(), is_inserted_hw.view(np.uint8))
        np.copyto(mask_HW[box], placement.classes_hw, where=is_visible_hw)
        regions = range(first_region, len(output_layout.classes_R))
        return InsertionStep(image_HW3, output_layout, regions, placement.proposal, placement.entry_index)
