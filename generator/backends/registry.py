"""Image generator back ends by name. Importing this module does not import torch."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

from generator.style.style import Style
from scenemill.core.schema import suggest_choice
from scenemill.core.seeds import sample_low_discrepancy
from scenemill.errors import InputError

if TYPE_CHECKING:
    from generator.backends.base import ImageGenerator
    from scenemill.training.device import DeviceConfig


@dataclass(frozen=True)
class BackendSpec:
    factory: str
    """`module:attribute` of a callable that takes `(style, device_config)`. It is imported on first use."""
    requires_exemplars: bool = False


BACKENDS: dict[str, BackendSpec] = {
    "neural": BackendSpec("generator.backends.unet.generator:UNetGenerator"),
    "exemplars": BackendSpec("generator.backends.exemplars.generator:ExemplarGenerator", requires_exemplars=True),
    "mixed": BackendSpec("generator.backends.exemplars.generator:MixedGenerator", requires_exemplars=True),
}
"""Names are lower case, and are stored in manifests and sample records."""

EXEMPLAR_FRACTION = 0.5
"""The fraction of a `mixed` batch that uses `exemplars`."""
_INSERTION_BACKENDS = ("neural", "exemplars", "mixed")


def validate_backend(name: str, style: Style) -> None:
    """Raise InputError unless `name` is registered and `style` has what the back end requires."""
    _validate_name(name)
    if BACKENDS[name].requires_exemplars and not style.card.exemplars:
        raise InputError(
            f"painter {name}: style {style.card.name} holds no exemplars; use `neural`, or train your own style"
        )


def validate_insertion_backend(name: str) -> None:
    """Object insertion generates single objects rather than whole layouts, so it does not use `ImageGenerator`."""
    _validate_name(name)
    if name not in _INSERTION_BACKENDS:
        raise InputError(f"painter {name}: cannot insert objects into an image; use {', '.join(_INSERTION_BACKENDS)}")


def create_backend(name: str, style: Style, device_config: "DeviceConfig") -> "ImageGenerator":
    validate_backend(name, style)
    return pkgutil.resolve_name(BACKENDS[name].factory)(style, device_config)


def choose_backend(backend: str, seed: int, index: int) -> str:
    """Return the back end of sample `index`. Even a small `mixed` batch comes close to `EXEMPLAR_FRACTION`."""
    if backend != "mixed":
        return backend
    return "exemplars" if sample_low_discrepancy("choices", seed, index)[0] < EXEMPLAR_FRACTION else "neural"


def _validate_name(name: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"painter: unknown back end {name!r}; {suggest_choice(name, list(BACKENDS))}")
