"""Image sizes, written WxH."""

import re
from typing import Annotated, Any, NamedTuple

import pydantic

from scenemill.errors import InputError

MIN_SIDE = 32
MAX_SIDE = 2048


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def scale_to_width(self, width: int) -> "Size":
        return Size(width, max(1, round(self.height * width / self.width)))

    def get_center_crop(self, target: "Size") -> tuple[slice, slice]:
        """Return the row and column slices of the largest centre crop with the aspect ratio of `target`."""
        scale = min(self.width / target.width, self.height / target.height)
        width, height = max(1, round(target.width * scale)), max(1, round(target.height * scale))
        left, top = (self.width - width) // 2, (self.height - height) // 2
        return slice(top, top + height), slice(left, left + width)

    def validate_limits(self, origin: object) -> None:
        if min(self) < MIN_SIDE or max(self) > MAX_SIDE:
            raise InputError(f"{origin}: is {self}; resize it to sides of {MIN_SIDE} to {MAX_SIDE} pixels")

    @classmethod
    def from_array(cls, array: Any) -> "Size":
        """Return the size of an (H, W, ...) array."""
        return cls(array.shape[1], array.shape[0])


def parse_size(value: Any) -> Size:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)
    if not match:
        raise ValueError(f"{value!r} is not a size; write WIDTHxHEIGHT, such as 512x256")
    size = Size(int(match[1]), int(match[2]))
    if min(size) < MIN_SIDE or max(size) > MAX_SIDE:
        raise ValueError(f"{size} is out of range; each side must be from {MIN_SIDE} to {MAX_SIDE} pixels")
    return size


SizeField = Annotated[
    Size,
    pydantic.PlainValidator(parse_size),
    pydantic.PlainSerializer(str),
    pydantic.WithJsonSchema({"type": "string", "pattern": "^[0-9]+x[0-9]+$"}),
]
DEFAULT_SIZE = Size(512, 256)
