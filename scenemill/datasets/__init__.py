"""Image datasets on disk, specified as `[FORMAT:]PATH[@SPLIT]`."""

from scenemill.datasets.dataset import Dataset, LabelledImages
from scenemill.datasets.formats import open_dataset, open_images
from scenemill.datasets.statistics import DatasetStatistics, scan_dataset

__all__ = ["Dataset", "DatasetStatistics", "LabelledImages", "open_dataset", "open_images", "scan_dataset"]
