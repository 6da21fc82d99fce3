"""Video files as unlabelled images, decoded by FFmpeg through PyAV."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from scenemill.core.images import MAX_IMAGE_PIXELS, validate_pixel_count
from scenemill.core.size import Size
from scenemill.errors import InputError

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoStream

VIDEO_EXTENSIONS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts")
_FRAME_INTERVAL_S = 0.5
_MAX_DURATION_S = 24 * 3600
# Excludes the playlist formats, with which a file can make FFmpeg open other files and URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}


def list_frame_times(path: Path) -> list[float]:
    """Return the times of the frames that are used, in seconds from the start."""
    with _open_video(path) as (container, stream):
        if stream.duration and stream.time_base:
            duration_s = float(stream.duration * stream.time_base)
        else:
            end = max((packet.pts or 0 for packet in container.demux(stream)), default=0)
            duration_s = float((end - (stream.start_time or 0)) * (stream.time_base or 0))
    if duration_s > _MAX_DURATION_S:
        raise InputError(f"{path}: is longer than the limit of {_MAX_DURATION_S // 3600} hours; cut it into parts")
    return [index * _FRAME_INTERVAL_S for index in range(max(1, math.ceil(duration_s / _FRAME_INTERVAL_S)))]


def read_video_frame(path: Path, time_s: float) -> np.ndarray:
    """Return the upright (H, W, 3) frame that is shown at `time_s`."""
    with _open_video(path) as (container, stream):
        start = stream.start_time or 0
        target = start + round(time_s / float(stream.time_base or 1))
        # Seeking in a container without an index can overshoot, and then decoding restarts from the beginning.
        for offset in (target, 0):
            container.seek(offset, stream=stream)
            shown_frame = None
            for frame in container.decode(stream):
                if (frame.pts or 0) > target and (shown_frame or offset):
                    break
                shown_frame = frame
            if shown_frame:
                image_HW3 = shown_frame.to_ndarray(format="rgb24")
                return np.ascontiguousarray(np.rot90(image_HW3, round(shown_frame.rotation / 90)))
    raise InputError(f"{path}: has no readable frame at {time_s} s; replace or remove it")


@contextmanager
def _open_video(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    import av

    options = _CONTAINER_OPTIONS | {"max_pixels": str(MAX_IMAGE_PIXELS)}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options) as container:
            if not container.streams.video:
                raise InputError(f"{path}: has no video stream; remove it")
            stream = container.streams.video[0]
            validate_pixel_count(Size(stream.codec_context.width, stream.codec_context.height), path)
            yield container, stream
    except (OSError, av.FFmpegError) as error:
        raise InputError(f"{path}: not a readable video ({error.strerror}); replace or remove it") from None
