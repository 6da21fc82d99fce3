"""Images whose three channels encode tags, ids or depth instead of colours."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from scenemill.core.images import open_image
from scenemill.core.source_classes import CITYSCAPES, Color
from scenemill.errors import InputError
from sim_bridge.carla_tags import TagTable

_RAW_PNG_REMEDY = "save it as a raw PNG, with no colour converter"
_SWAPPED_CHANNELS = "its red and blue channels are swapped; CARLA's `raw_data` is BGRA, so convert it to RGB first"
_MAX_PLAUSIBLE_TAG = 63
_CLASSES_BY_PALETTE_COLOR: dict[Color, str] = {
    **{cityscapes_class.color: name for name, cityscapes_class in CITYSCAPES.items()},
    (110, 190, 160): "static",
    (170, 120, 50): "dynamic",
    (55, 90, 80): "other",
    (45, 60, 150): "water",
    (157, 234, 50): "road line",
    (81, 0, 81): "ground",
    (150, 100, 100): "bridge",
    (230, 150, 140): "rail track",
    (180, 165, 180): "guard rail",
    # The colours of versions before 0.9.14.
    (100, 40, 40): "fence",
    (145, 170, 100): "terrain",
    (250, 170, 160): "other",
}
_LOGARITHMIC_DEPTH_SCALE = 5.70378
_MIN_LOGARITHMIC_GREY_LEVEL = 30
"""For the upper quartile of a street's pixels. It is 6.5 m on the logarithmic scale and 118 m on the linear one."""
_MIN_SWAPPED_HIGH_BYTE = 25


def read_channels(path: Path | zipfile.Path) -> np.ndarray:
    """Return an (H, W, 3) array in RGB order."""
    with open_image(path) as image:
        if image.format == "JPEG":
            raise InputError(f"{path}: JPEG blurs labels and depth; {_RAW_PNG_REMEDY}")
        return np.asarray(image.convert("RGB"))


def read_tag_image(path: Path | zipfile.Path, tags: TagTable, has_instance_ids: bool) -> np.ndarray:
    """Read an image from CARLA's semantic or instance segmentation camera. The result has the tags in red."""
    image_HW3 = read_channels(path)
    max_red, max_green, max_blue = (int(image_HW3[..., channel].max()) for channel in range(3))
    is_red_plausible = 0 < max_red <= _MAX_PLAUSIBLE_TAG
    if not is_red_plausible and 0 < max_blue <= _MAX_PLAUSIBLE_TAG and (has_instance_ids or not max_green):
        raise InputError(f"{path}: {_SWAPPED_CHANNELS}")
    if has_instance_ids:
        if max_red > _MAX_PLAUSIBLE_TAG:
            raise InputError(f"{path}: contains colours, not tags and ids; {_RAW_PNG_REMEDY}")
    elif max_red > _MAX_PLAUSIBLE_TAG or ((max_green or max_blue) and not _is_grey(image_HW3)):
        return _decode_palette(image_HW3, tags, path)
    if not max_red:
        raise InputError(f"{path}: has no labelled pixel; record that frame again, or remove its files")
    if tags.has_single_vehicle_tag and max_red > len(tags.class_names):
        raise InputError(f"{path}: has tag {max_red}, which CARLA lacked before 0.9.14; check the CARLA version")
    return image_HW3


def validate_instance_channels(path: Path, instance_HW3: np.ndarray, semantic_HW3: np.ndarray) -> None:
    """With small ids, both orders of an instance image's channels are plausible, but one matches the semantic tags."""
    red_matches, blue_matches = (np.count_nonzero(instance_HW3[..., index] == semantic_HW3[..., 0]) for index in (0, 2))
    if blue_matches > 2 * red_matches:
        raise InputError(f"{path}: {_SWAPPED_CHANNELS}")


def has_logarithmic_depth(paths: Iterable[Path]) -> bool:
    """Whether greyscale depth images came from CARLA's `LogarithmicDepth` converter, and not from `Depth`."""
    images = [read_channels(path) for path in paths]
    if not images or not all(map(_is_grey, images)):
        return False
    levels_N = np.concatenate([image_HW3[..., 0].ravel() for image_HW3 in images])
    levels_N = levels_N[levels_N < 255]
    return bool(len(levels_N) and np.percentile(levels_N, 75) > _MIN_LOGARITHMIC_GREY_LEVEL)


def read_depth(path: Path | zipfile.Path, is_logarithmic: bool = False) -> np.ndarray:
    """Return CARLA's 24-bit encoding, whose least significant byte is red."""
    image_HW3 = read_channels(path)
    if _is_grey(image_HW3):
        if not is_logarithmic and image_HW3.min() < 255:
            raise InputError(
                f"{path}: is a greyscale visualisation of depth, too coarse for distances; "
                f"{_RAW_PNG_REMEDY}, or remove the depth directory"
            )
        codes_256 = np.exp(_LOGARITHMIC_DEPTH_SCALE * (np.arange(256) / 255 - 1)) * ((1 << 24) - 1)
        return codes_256.round().astype("<u4").view(np.uint8).reshape(256, 4)[:, :3].take(image_HW3[..., 0], axis=0)
    # The least significant byte is nearly uniform, and the most significant one is small except in the sky.
    samples_N3 = image_HW3[::3, ::3].reshape(-1, 3)
    samples_N3 = samples_N3[samples_N3[:, 0] != samples_N3[:, 2]]
    if len(samples_N3) and samples_N3[:, 2].mean() > max(_MIN_SWAPPED_HIGH_BYTE, 2 * samples_N3[:, 0].mean()):
        raise InputError(f"{path}: {_SWAPPED_CHANNELS}")
    return image_HW3


def _is_grey(image_HW3: np.ndarray) -> bool:
    return all((image_HW3[..., 0] == image_HW3[..., channel]).all() for channel in (1, 2))


def _decode_palette(image_HW3: np.ndarray, tags: TagTable, path: Path | zipfile.Path) -> np.ndarray:
    """Invert CARLA's `CityScapesPalette` converter."""
    packed_HW = image_HW3.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    packed_N = np.unique(packed_HW)
    colors = [(packed >> 16, packed >> 8 & 255, packed & 255) for packed in packed_N.tolist()]
    if unknown_colors := [color for color in colors if any(color) and color not in _CLASSES_BY_PALETTE_COLOR]:
        if all(color[::-1] in _CLASSES_BY_PALETTE_COLOR for color in unknown_colors):
            raise InputError(f"{path}: {_SWAPPED_CHANNELS}")
        raise InputError(
            f"{path}: contains colours outside CARLA's palette, such as {unknown_colors[0]}; "
            f"do not resize it, and {_RAW_PNG_REMEDY}"
        )
    pixels_N3 = np.zeros((len(colors), 3), np.uint8)
    for index, class_name in enumerate(map(_CLASSES_BY_PALETTE_COLOR.get, colors)):
        if class_name and class_name not in tags.class_names:
            raise InputError(f"{path}: shows a {class_name}, which CARLA lacked before 0.9.14; check the CARLA version")
        pixels_N3[index, 0] = tags.class_names.index(class_name) + 1 if class_name else 0
    return pixels_N3.take(np.searchsorted(packed_N, packed_HW), axis=0)
