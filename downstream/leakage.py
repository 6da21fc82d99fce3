"""Detecting leakage of validation images into training data."""

from collections.abc import Mapping, Sequence

from scenemill.core.perceptual_hash import MAX_DUPLICATE_DISTANCE, find_close_pairs
from scenemill.datasets import DatasetStatistics
from scenemill.errors import InputError


def check_no_leakage(
    val: DatasetStatistics, training_hashes: Mapping[str, Sequence[str]], train: DatasetStatistics | None = None
) -> None:
    """Raise if an image of `val` is a resized, cropped or mirrored copy of a training image, or its original.

    `training_hashes` maps a description of each user of real images to the perceptual hashes of those images.
    `train` is the real arm's dataset.
    """
    train_hashes = train.image_hashes if train else []
    # A style and the real arm often share their images, which are then searched once.
    hashes = sorted(set().union(*training_hashes.values()).difference(train_hashes))
    if val.generated_indices:  # A self-check's frames are never edited copies, and simulated streets look alike.
        close_pairs = find_close_pairs(val.image_hashes, hashes, MAX_DUPLICATE_DISTANCE)
        matches = {(index, hashes[hash_indices[0]]) for index, hash_indices in close_pairs}
    else:
        matches = {(index, hashes[hash_index]) for index, hash_index in val.match_hashes(hashes)}
    if train:
        matches |= {(index, train_hashes[train_index]) for index, train_index in val.match_images(train)}
        training_hashes = {f"the training images {train.images.title}": train_hashes, **training_hashes}
    for source, source_hashes in training_hashes.items():
        hash_set = set(source_hashes)
        if indices := {index for index, image_hash in matches if image_hash in hash_set}:
            raise InputError(
                f"{val.images.title}: {val.images.get_name(min(indices))} ({len(indices)} of {len(val.images)} images "
                f"in total) was already used by {source}, perhaps cropped or mirrored, which would inflate the score; "
                "validate on other images"
            )
