"""`capture.rig`: several cameras on one car."""

from typing import Annotated, Any

import pydantic

from scenemill.core.camera import CameraRanges

MAX_RIG_CAMERAS = 8


def _parse_rig(value: Any) -> Any:
    """Also accept a yaw for a camera, and yaws separated by commas. An empty list is no rig."""
    if isinstance(value, str):
        value = [yaw.strip() for yaw in value.split(",") if yaw.strip()]
    if not isinstance(value, list | tuple):
        return value
    return [{"yaw": camera} if isinstance(camera, str | int | float) else camera for camera in value] or None


CameraRig = Annotated[
    Annotated[tuple[CameraRanges, ...], pydantic.Field(max_length=MAX_RIG_CAMERAS)] | None,
    pydantic.BeforeValidator(_parse_rig),
]
