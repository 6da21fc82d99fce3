"""Labelled street images from simulated scenes, scored on real images."""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from scenemill.client import Client
    from scenemill.config.recipe import Recipe
    from scenemill.core.graph import SceneGraph
    from scenemill.core.rendered_image import RenderedImage

__all__ = ["Client", "Recipe", "RenderedImage", "SceneGraph", "__version__", "render", "run"]
__version__ = "0.5.0"

type _Path = str | PathLike[str]
# Imported on first use, so that `import scenemill` loads no other package.
_CLASS_MODULES = {
    "Client": "scenemill.client",
    "Recipe": "scenemill.config.recipe",
    "RenderedImage": "scenemill.core.rendered_image",
    "SceneGraph": "scenemill.core.graph",
}


def run(recipe: "Recipe | Mapping[str, Any] | _Path", out: _Path, device: str = "auto") -> dict[str, Any]:
    """Run a job of any kind, given as values or as a file. Returns what `scenemill run --json` prints."""
    from scenemill.runtime.child_interpreter import call_in_child

    return call_in_child("run", recipe=_to_builtin(recipe), output_directory=fspath(out), device=device)


@overload
def render(
    graph: "SceneGraph | Mapping[str, Any] | _Path", out: None = None, device: str = "auto", **settings: Any
) -> "RenderedImage": ...
@overload
def render(
    graph: "SceneGraph | Mapping[str, Any] | _Path", out: _Path, device: str = "auto", **settings: Any
) -> dict[str, Any]: ...
def render(
    graph: "SceneGraph | Mapping[str, Any] | _Path", out: _Path | None = None, device: str = "auto", **settings: Any
) -> "RenderedImage | dict[str, Any]":
    """Generate one graph's image. `settings` are the options of `scenemill render`.

    Without `out`, returns the image and its masks as arrays. With it, writes them there and returns what
    `scenemill render --json` prints.
    """
    from scenemill.runtime.child_interpreter import call_in_child

    return call_in_child(
        "render", graph=_to_builtin(graph), output_directory=_to_builtin(out), device=device, settings=settings
    )


def _to_builtin(value: object) -> object:
    """The child interpreter cannot unpickle a user's own mapping or path classes."""
    if isinstance(value, Mapping):
        return {key: _to_builtin(item) for key, item in value.items()}
    return fspath(value) if isinstance(value, PathLike) else value


if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        if name not in _CLASS_MODULES:
            raise AttributeError(f"module 'scenemill' has no attribute {name!r}")
        return getattr(import_module(_CLASS_MODULES[name]), name)
