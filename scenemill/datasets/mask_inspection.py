"""Choosing how a set of mask files is read, and refusing it if there is evidence of a misreading."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scenemill.core.labels import IGNORE
from scenemill.core.masks import (
    INTERPOLATION_REMEDY,
    MaskEncoding,
    MaskKey,
    RawMask,
    choose_reading,
    describe_unknown_keys,
)
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.core.source_classes import CITYSCAPES
from scenemill.errors import InputError
from scenemill.runtime.parallel import map_with_prefetch

MAX_STRAY_FRACTION = 0.01
"""Of a mask's pixels, how many may have an unknown value or colour. They become unlabelled."""

_SAMPLE_COUNT = 12
_MAX_SAMPLE_PIXELS = 1 << 25
_MAX_INSPECTED_LINES = 256
_MIN_BLENDED_COUNT = 20
_MAX_BLENDED_FRACTION = 0.11
"""Of the edge pixels. CamVid and BDD100K have at most 0.05 at any size, and at least 0.17 after interpolation."""
_MIN_RAMP_FRACTION = 0.025
_MAX_RAMP_TO_JUMP_RATIO = 0.25
"""With few classes, few edges have a value between their sides. Interpolation turns about half of those into ramps."""


@dataclass(frozen=True)
class MaskSample:
    """Evenly spaced files of `paths`."""

    paths: Sequence[Path]
    masks: list[RawMask]

    @classmethod
    def from_paths(cls, paths: Sequence[Path]) -> "MaskSample":
        masks: list[RawMask] = []
        for index in get_evenly_spaced_indices(len(paths), _SAMPLE_COUNT):
            if sum(mask.codes_HW.size for mask in masks) < _MAX_SAMPLE_PIXELS:
                masks.append(RawMask.from_file(paths[index]))
        if all(mask.is_black for mask in masks):
            informative_masks = (mask for mask in map(RawMask.from_file, paths) if not mask.is_black)
            masks += itertools.islice(informative_masks, 1)
        return cls(paths, masks)

    def resolve_encoding(self, encoding: MaskEncoding) -> MaskEncoding:
        return replace(encoding, reading=choose_reading(self.masks, encoding))

    def count_classes(self, encoding: MaskEncoding) -> int:
        """Return how many classes occur under `encoding`, or 0 if it lacks more than a few stray pixels."""
        encoding = self.resolve_encoding(encoding)
        unknown_fractions = [mask.count_unknown_keys(encoding).total() / mask.codes_HW.size for mask in self.masks]
        if max(unknown_fractions) > MAX_STRAY_FRACTION:
            return 0
        return len(set(map(encoding.get_class_index, _count_keys(self.masks, encoding))) - {None, IGNORE})

    def validate_encoding(self, encoding: MaskEncoding, train_id_remedy: str) -> MaskEncoding:
        """Return `encoding` with its reading, unless the masks show that it is not the one they were written in."""
        encoding = self.resolve_encoding(encoding)
        origin = f"{self.masks[0].path} and the other masks"
        if _find_misreading(_count_keys(self.masks, encoding), encoding, train_id_remedy):
            # The sample can lack a value that other masks have.
            all_masks = map_with_prefetch(RawMask.from_file, self.paths, prefetch_count=4)
            if problem := _find_misreading(_count_keys(all_masks, encoding), encoding, train_id_remedy):
                raise InputError(f"{origin}: {problem}")
        if _is_interpolated(self.masks, encoding):
            raise InputError(
                f"{origin}: seem interpolated, because many edges have a line of values between those of their two "
                f"sides; {INTERPOLATION_REMEDY}"
            )
        unknown_counts = [mask.count_unknown_keys(encoding) for mask in self.masks]
        if len(unknown_counts) > 2 and all(unknown_counts):
            raise InputError(f"{origin}: {describe_unknown_keys(sum(unknown_counts, Counter()), encoding)}")
        return encoding


def _count_keys(masks: Iterable[RawMask], encoding: MaskEncoding) -> Counter[MaskKey]:
    counts = Counter[MaskKey]()
    for mask in masks:
        for key, count in zip(mask.get_keys(encoding), mask.counts, strict=True):
            counts[key] += count
    return counts


def _find_misreading(counts: Counter[MaskKey], encoding: MaskEncoding, train_id_remedy: str) -> str | None:
    if counts.keys() == {0, 255} and encoding.values.get(255) == IGNORE:
        return (
            f"hold only 0 and 255, and 255 means unlabelled in {encoding.name}, so the object is ignored; "
            "save it as 1, or give its class `id: 255` and set `ignore: []`"
        )
    label_ids = {source_class.label_id for source_class in CITYSCAPES.values()}
    train_ids = set(range(len(CITYSCAPES)))
    # Only the Cityscapes label ids leave most of the train ids unlabelled.
    unlabelled_ids = {value for value in train_ids - label_ids if encoding.values.get(value) == IGNORE}
    if (
        unlabelled_ids == train_ids - label_ids
        and counts.keys() <= train_ids | {IGNORE}
        and counts.keys() & unlabelled_ids - {0}
        and 2 * sum(counts[value] for value in unlabelled_ids) > counts.total() - counts[IGNORE]
    ):
        return (
            f"no value exceeds {max(train_ids)} and most are unlabelled in {encoding.name}, "
            f"so they hold train ids; {train_id_remedy}"
        )
    return None


def _is_interpolated(masks: list[RawMask], encoding: MaskEncoding) -> bool:
    """Interpolated colours are unknown to the encoding, but interpolated values can pass for other classes."""
    pixel_count = edge_count = blended_count = ramp_count = jump_count = 0
    for mask in masks:
        keys = mask.get_keys(encoding)
        if not isinstance(keys[0], int):
            continue
        for codes_HW in (mask.codes_HW, mask.codes_HW.T):
            lines_NW = codes_HW[:: -(-len(codes_HW) // _MAX_INSPECTED_LINES)]
            steps_NW = np.diff(np.array(keys, np.int32)[np.searchsorted(mask.codes, lines_NW)])
            before_NW, after_NW = steps_NW[:, :-1], steps_NW[:, 1:]
            is_monotonic_NW = np.sign(before_NW) * np.sign(after_NW) > 0
            pixel_count += steps_NW.size
            edge_count += int(np.count_nonzero(steps_NW))
            blended_count += int(np.count_nonzero(is_monotonic_NW & (np.abs(before_NW + after_NW) > 2)))
            ramp_count += int(np.count_nonzero(is_monotonic_NW))
            jump_count += int(np.count_nonzero(np.abs(steps_NW) > 1))
    is_mostly_flat = 4 * edge_count < pixel_count
    return is_mostly_flat and (
        blended_count > max(_MIN_BLENDED_COUNT, _MAX_BLENDED_FRACTION * edge_count)
        or ramp_count > max(_MIN_BLENDED_COUNT, _MIN_RAMP_FRACTION * edge_count, _MAX_RAMP_TO_JUMP_RATIO * jump_count)
    )
