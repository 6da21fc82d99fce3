"""Making a simulated capture resemble the photos of a style."""

from generator.style.card import StyleCard
from scenemill.config.recipe import CaptureConfig
from workers.context import JobContext
from workers.jobs.capture.frames import open_frame_source


def apply_style_defaults(context: JobContext, config: CaptureConfig, seed: int, card: StyleCard) -> CaptureConfig:
    """Fill in the camera ranges, road types and size that `config` does not set, if its source simulates them."""
    if not (card.camera or card.roads or card.aspect_ratio):
        return config
    supported_options = open_frame_source(context, config, seed).supported_options
    defaults: dict[str, object] = {}
    if "camera" in supported_options:
        defaults["size"] = config.size or card.default_size
        if card.camera:
            defaults["camera"] = card.camera.model_copy(update=config.camera.model_dump(exclude_unset=True))
    if "roads" in supported_options:
        defaults["roads"] = config.roads or card.roads
    return config.model_copy(update=defaults)
