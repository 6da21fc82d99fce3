"""Previews and KID of a generator in training."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from generator.backends.base import GeneratedImage
from generator.backends.unet.network import GeneratorUNet
from generator.backends.unet.synthesizer import UNetSynthesizer
from generator.style.appearance import AppearanceBank
from generator.style.color_statistics import ColorStatistics
from generator.style.image_analysis import analyze_image
from scenemill.core.contact_sheet import write_contact_sheet
from scenemill.core.labels import LabelSet
from scenemill.core.layout import Layout
from scenemill.core.seeds import make_rng
from scenemill.runtime.progress import logger
from scenemill.training.device import DeviceConfig

_MAX_KID_TIME_FRACTION = 0.05

KidFunction = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], float]
"""Receives generated and real images."""


@dataclass
class TrainingMonitor:
    color_statistics: ColorStatistics
    appearance_bank: AppearanceBank | None
    labels: LabelSet
    width: int
    device_config: DeviceConfig
    preview_layouts: Sequence[Layout]
    preview_directory: Path
    kid_by_step: dict[int, float] = field(default_factory=dict)
    """KID x 1000."""
    _kid_images: Sequence[np.ndarray] = ()
    _kid_layouts: Sequence[Layout] = ()
    _compute_kid: KidFunction | None = None
    _next_kid_time: float = 0

    def track_kid(self, samples: Sequence[tuple[np.ndarray, np.ndarray]], compute_kid: KidFunction) -> None:
        """`samples` are real (image, mask) pairs that the generator is not trained on."""
        self._kid_images = [image for image, _ in samples]
        self._kid_layouts = [analyze_image(image, mask, self.labels)[0] for image, mask in samples]
        self._compute_kid = compute_kid if samples else None

    def report_progress(self, network: GeneratorUNet, step: int) -> None:
        generated = self._generate_images(network, self.preview_layouts)
        pairs = [(image.image_HW3, image.layout.mask_HW) for image in generated]
        write_contact_sheet(self.preview_directory / f"{step:07d}.jpg", pairs, self.labels)
        if time.monotonic() >= self._next_kid_time:
            self.measure_kid(network, step)

    def measure_kid(self, network: GeneratorUNet, step: int) -> None:
        if not self._compute_kid or step in self.kid_by_step:
            return
        start_time = time.monotonic()
        images = [image.image_HW3 for image in self._generate_images(network, self._kid_layouts)]
        self.kid_by_step[step] = round(1000 * self._compute_kid(images, self._kid_images), 1)
        logger.info("Step %d: KID x 1000 is %.1f on %d withheld images", step, self.kid_by_step[step], len(images))
        self._next_kid_time = start_time + (time.monotonic() - start_time) / _MAX_KID_TIME_FRACTION

    def _generate_images(self, network: GeneratorUNet, layouts: Sequence[Layout]) -> list[GeneratedImage]:
        synthesizer = UNetSynthesizer(
            network, self.color_statistics, self.labels, self.width, self.device_config, self.appearance_bank
        )
        return [
            synthesizer.synthesize_images([synthesizer.prepare_input(layout, make_rng("preview", index))])[0]
            for index, layout in enumerate(layouts)
        ]
