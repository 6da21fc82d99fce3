"""A contact sheet: a grid of images, each beside its mask."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from scenemill.core.images import resize_image, resize_mask
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size
from scenemill.runtime.outputs import write_atomically

_MAX_TILE_WIDTH = 448
_GAP_PIXELS = 4
_PAIRS_PER_ROW = 2


def write_contact_sheet(path: Path, pairs: list[tuple[np.ndarray, np.ndarray]], labels: LabelSet) -> None:
    """Write the (image, mask) `pairs` in the format that the extension of `path` selects."""
    sizes = [Size.from_array(image).scale_to_width(min(_MAX_TILE_WIDTH, image.shape[1])) for image, _ in pairs]
    cell_width = max(size.width for size in sizes) + _GAP_PIXELS
    cell_height = max(size.height for size in sizes) + _GAP_PIXELS
    row_count = math.ceil(len(pairs) / _PAIRS_PER_ROW)
    column_count = 2 * min(len(pairs), _PAIRS_PER_ROW)
    sheet = Image.new("RGB", (column_count * cell_width - _GAP_PIXELS, row_count * cell_height - _GAP_PIXELS), "white")
    for index, ((image, mask), size) in enumerate(zip(pairs, sizes, strict=True)):
        row, pair_column = divmod(index, _PAIRS_PER_ROW)
        for offset, tile in enumerate((labels.palette[resize_mask(mask, size)], resize_image(image, size))):
            sheet.paste(Image.fromarray(tile), ((2 * pair_column + offset) * cell_width, row * cell_height))
    with write_atomically(path) as temporary_path:
        sheet.save(temporary_path, Image.registered_extensions()[path.suffix], quality=90)
