"""Streaming a long JSON list to a file."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO


@contextmanager
def open_json_list(file: IO[str]) -> Iterator[Callable[[object], object]]:
    """Yield a function that appends one item to the list."""
    separators = itertools.chain(["\n"], itertools.repeat(",\n"))
    file.write("[")
    yield lambda item: file.write(next(separators) + json.dumps(item))
    file.write("\n]")
