"""Validating a capture at submission, without reading a registered source's files."""

from scenemill.config.recipe import DEFAULT_SIMULATED_FRAME_COUNT, CaptureConfig
from scenemill.errors import InputError
from sim_bridge.source import validate_capture_options
from workers.jobs import admission
from workers.registered_sources import find_source_row
from workers.store.models import DatasetRow
from workers.store.store import Store


def validate_file_capture(store: Store, config: CaptureConfig) -> int | None:
    """Returns the number of frames that the capture gives, or None if the source's registration does not show it."""
    row = find_source_row(store, config.source, required=True)
    assert row
    if isinstance(row, DatasetRow):
        supported_options, frame_count = [], admission.count_images(store, config.source, "train")
    elif "options" in row.description:  # Release 0.4.0 did not record them.
        supported_options, frame_count = row.description["options"], row.description["frames"]
    else:
        return config.count
    validate_capture_options(config, supported_options)
    if frame_count and (config.count or 0) > frame_count:
        raise InputError(
            f"{config.source}: has {frame_count} frames, not {config.count}; request fewer, or omit the count"
        )
    return config.count or frame_count or (None if isinstance(row, DatasetRow) else DEFAULT_SIMULATED_FRAME_COUNT)
