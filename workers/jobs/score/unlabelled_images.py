"""The unlabelled images of a score."""

from scenemill.core.perceptual_hash import find_duplicates
from scenemill.core.seeds import get_evenly_spaced_indices
from scenemill.datasets import Dataset, DatasetStatistics, scan_dataset
from scenemill.errors import InputError
from workers.jobs.style.training_images import MAX_UNLABELLED_IMAGES


def scan_unlabelled_images(images: Dataset, labelled: DatasetStatistics) -> DatasetStatistics:
    """Omits the images of `labelled`, which a directory of unlabelled images often contains too."""
    images = images.select_subset(get_evenly_spaced_indices(len(images), MAX_UNLABELLED_IMAGES))
    statistics = scan_dataset(images, require_labels=False)
    statistics.require_real_images("the unlabelled images")
    indices = sorted(set(range(len(images))) - set(find_duplicates(statistics.image_hashes, labelled.image_hashes)))
    if not indices:
        raise InputError(
            f"unlabelled: every image of {images.title} is also in {labelled.images.title}; give others, or remove it"
        )
    return statistics.select_subset(indices, images.select_subset(indices))
