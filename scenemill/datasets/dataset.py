"""The interface of all labelled-image readers, and the reader of paired image and mask files."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from scenemill.core.images import is_marked_generated, read_image
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.labels import IGNORE, LabelSet
from scenemill.core.masks import MaskEncoding, MaskKey, RawMask
from scenemill.core.size import Size
from scenemill.datasets.drives import infer_drives
from scenemill.datasets.image_headers import read_image_size
from scenemill.datasets.mask_encodings import CITYSCAPES_TRAIN_IDS
from scenemill.datasets.mask_inspection import MAX_STRAY_FRACTION
from scenemill.datasets.videos import read_video_frame
from scenemill.errors import InputError

_MAX_MASK_COLORS = 40


class LabelledImages(ABC):
    """Images with masks: a real dataset or a batch."""

    title: str
    labels: LabelSet

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_name(self, index: int) -> str: ...

    @abstractmethod
    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W, 3) image and its (H, W) mask of class indices into `labels`."""

    @abstractmethod
    def is_generated(self, index: int) -> bool: ...


class Shapes(Protocol):
    """The annotations of one image in a format that has no mask files."""

    @property
    def size(self) -> Size | None:
        """The size of the image that was annotated, if the file states it."""

    def rasterize(self, size: Size) -> np.ndarray:
        """Return (H, W) uint8 class indices."""


@dataclass(frozen=True)
class ImageMaskPair:
    name: str
    image: Path
    mask: Path | None
    """If None, every pixel of the image is unlabelled."""
    shapes: Shapes | None = None
    """Set if `mask` is a file of annotations."""
    frame_time_s: float | None = None
    """Set if `image` is a video."""


@dataclass(frozen=True)
class SplitContents:
    """What a format's reader returns. `Dataset` describes the fields."""

    split: str | None
    pairs: list[ImageMaskPair]
    labels: LabelSet = CITYSCAPES19
    encoding: MaskEncoding = CITYSCAPES_TRAIN_IDS
    skipped: dict[Path, str] = field(default_factory=dict)
    metadata_files: list[Path] = field(default_factory=list)
    licence: str | None = None


@dataclass
class Dataset(LabelledImages):
    title: str
    pairs: list[ImageMaskPair]
    labels: LabelSet
    encoding: MaskEncoding
    licence: str
    root: Path
    split: str
    format_name: str = "folder"
    skipped: dict[Path, str] = field(default_factory=dict)
    """The files that are left out, each with the reason."""
    metadata_files: list[Path] = field(default_factory=list)
    """The files that opening the dataset needs besides those of `pairs`, such as its class file."""
    stray_counts: dict[Path, Counter[MaskKey]] = field(default_factory=dict)
    """For each mask read so far that has unknown values or colours, their pixel counts."""

    def select_subset(self, indices: Iterable[int]) -> "Dataset":
        return replace(self, pairs=[self.pairs[index] for index in indices], stray_counts={})

    def __len__(self) -> int:
        return len(self.pairs)

    def get_name(self, index: int) -> str:
        return self.pairs[index].name

    def list_drives(self) -> list[str]:
        """Return the drive of each image. Each video is one."""
        drives = iter(infer_drives([pair.name for pair in self.pairs if pair.frame_time_s is None]))
        return [next(drives) if pair.frame_time_s is None else pair.name.rpartition("_")[0] for pair in self.pairs]

    def read_image(self, index: int) -> np.ndarray:
        pair = self.pairs[index]
        return read_image(pair.image) if pair.frame_time_s is None else read_video_frame(pair.image, pair.frame_time_s)

    def read_mask(self, index: int) -> np.ndarray:
        pair = self.pairs[index]
        assert pair.mask
        if pair.shapes:
            return pair.shapes.rasterize(read_image_size(pair.image))
        mask = RawMask.from_file(pair.mask)
        if unknown_counts := mask.count_unknown_keys(self.encoding):
            self.stray_counts[pair.mask] = unknown_counts
        return mask.decode(self.encoding, MAX_STRAY_FRACTION)

    def read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        pair = self.pairs[index]
        image_HW3 = self.read_image(index)
        if not pair.mask:
            if pair.image.suffix.lower() == ".png" and Image.fromarray(image_HW3).getcolors(_MAX_MASK_COLORS):
                raise InputError(
                    f"{pair.image}: has at most {_MAX_MASK_COLORS} colours, so it is probably a mask; "
                    "pass a directory that contains only images"
                )
            return image_HW3, np.full(image_HW3.shape[:2], IGNORE, np.uint8)
        mask_HW = self.read_mask(index)
        image_size, mask_size = Size.from_array(image_HW3), Size.from_array(mask_HW)
        if image_size != mask_size:
            raise InputError(
                f"{pair.mask}: the mask is {mask_size} but its image {pair.image.name} is {image_size}; "
                "save both at the same size"
            )
        return image_HW3, mask_HW

    def is_generated(self, index: int) -> bool:
        pair = self.pairs[index]
        return pair.frame_time_s is None and is_marked_generated(pair.image)
