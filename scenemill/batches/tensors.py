"""A batch as a torch Dataset."""

from os import PathLike
from pathlib import Path

import torch

from scenemill.batches.exports import open_batch


class BatchDataset(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Reads the directory `folder`, a batch in any export format.

    An item is a (3, H, W) uint8 RGB image and an (H, W) int64 mask of indices into `classes`, with 255 for unlabelled.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        batch = open_batch(Path(folder).expanduser())
        self.manifest = batch.manifest
        self.classes = batch.manifest.labels.names
        self._images = batch.images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image_HW3, mask_HW = self._images.read_sample(range(len(self))[index])
        return torch.tensor(image_HW3).permute(2, 0, 1), torch.tensor(mask_HW, dtype=torch.int64)
