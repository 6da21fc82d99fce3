"""The wire format between the two interpreters, whose versions of Python and NumPy can differ.

A message is one line of JSON, followed by the bytes of each array in it. Tuples arrive as lists.
"""

import json
import math
from typing import IO, Any

import numpy as np

_ARRAY_KEY = "__array__"


def write_message(stream: IO[bytes], message: object) -> None:
    buffers = []

    def encode_array(array: object) -> object:
        if isinstance(array, np.generic):
            return array.item()
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise TypeError(f"{array!r:.80} is neither a JSON value nor a numeric array")
        buffers.append(array.tobytes())
        return {_ARRAY_KEY: [array.dtype.str, array.shape]}

    stream.write(json.dumps(message, default=encode_array).encode() + b"\n")
    stream.writelines(buffers)
    stream.flush()


def read_message(stream: IO[bytes]) -> Any:
    """Raises ValueError if the stream ends early or holds anything but a message."""

    def decode_array(mapping: dict[str, Any]) -> Any:
        if _ARRAY_KEY not in mapping:
            return mapping
        dtype, shape = mapping[_ARRAY_KEY]
        buffer = bytearray(stream.read(np.dtype(dtype).itemsize * math.prod(shape)))
        return np.frombuffer(buffer, dtype).reshape(shape)

    return json.loads(stream.readline(), object_hook=decode_array)
