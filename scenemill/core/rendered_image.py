"""The in-memory result of `scenemill.render`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class RenderedImage:
    image: NDArray[np.uint8]
    """(H, W, 3) RGB."""
    class_mask: NDArray[np.uint8]
    """(H, W) indices into `classes`; 255 is unlabelled."""
    instance_mask: NDArray[np.uint16]
    """(H, W): one positive number for each person or vehicle, and 0 elsewhere."""
    classes: list[str]
    notes: dict[str, list[str]]
    """How the image departs from the graph, under the keys that `scenemill render --json` prints."""
