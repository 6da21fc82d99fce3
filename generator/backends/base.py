"""The protocol that every image generator back end implements.

Shapes: B minibatch, H and W pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch

from scenemill.core.graph import SceneGraph
from scenemill.core.layout import Layout
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size


class SampleSeed(NamedTuple):
    """The only source of a sample's randomness. It does not depend on the minibatch, shard or worker."""

    seed: int
    sample_index: int
    attempt: int = 0
    """Incremented when the consistency filter has the sample generated again."""

    def make_rng(self) -> np.random.Generator:
        # The purpose string is hashed into the seed; changing it changes every image.
        return make_rng("paint", self.seed, self.sample_index, self.attempt)


@dataclass(frozen=True)
class GenerationRequest:
    layout: Layout
    """At the output size, with the class indices of the style's label set."""
    seed: SampleSeed
    condition_index: int | None = None
    """An index into the style's conditions (such as dusk), or None for any."""
    has_ego_vehicle: bool = True
    """If False, the style's ego vehicle must not cover any of the layout."""
    graph: SceneGraph | None = None
    """The graph that the layout was decoded from. Its nodes may have finer classes than the layout."""


@dataclass(frozen=True)
class GeneratedImage:
    image_HW3: np.ndarray
    layout: Layout


@dataclass(frozen=True)
class GeneratedMinibatch:
    images_B3HW: torch.Tensor
    """uint8 RGB, on any device."""
    layouts: Sequence[Layout]
    """What the images show. A back end that changes outlines must return the changed layouts."""

    @classmethod
    def from_images(cls, images: Sequence[GeneratedImage]) -> Self:
        images_BHW3 = torch.from_numpy(np.stack([image.image_HW3 for image in images]))
        return cls(images_BHW3.permute(0, 3, 1, 2), [image.layout for image in images])

    @property
    def masks_BHW(self) -> torch.Tensor:
        """uint8 class indices, on the device of the images."""
        return torch.from_numpy(np.stack([layout.mask_HW for layout in self.layouts])).to(self.images_B3HW.device)

    def to_images(self) -> list[GeneratedImage]:
        images_BHW3 = self.images_B3HW.permute(0, 2, 3, 1).contiguous().cpu().numpy()
        return [GeneratedImage(image, layout) for image, layout in zip(images_BHW3, self.layouts, strict=True)]


class ImageGenerator(Protocol):
    """Semantic image synthesis. The registry constructs an implementation as `cls(style, device_config)`.

    The caller does the batching, the retries after out-of-memory errors, the consistency filtering and the encoding.
    """

    def get_minibatch_size(self, size: Size) -> int:
        """Return the maximum number of requests per call for images of `size`."""

    def generate_images(self, requests: Sequence[GenerationRequest]) -> GeneratedMinibatch:
        """Generate one image per request, in order. All layouts have the same size.

        An image must depend only on its request, up to rounding. Several threads call this method concurrently.
        """
