"""Copy-paste blending of a patch into an image: alignment, relighting, contact shadow and seam blur."""

import cv2
import numpy as np

_SHADOW_STRENGTH = 0.65

Box = tuple[slice, slice]


def center_box(box: Box, width: int, frame_width: int) -> tuple[Box, slice]:
    """Return a box of `width` with the centre of `box`, clipped to the frame, and the patch columns that it covers."""
    left = (box[1].start + box[1].stop - width) // 2
    columns = slice(max(0, left), min(frame_width, left + width))
    return (box[0], columns), slice(columns.start - left, columns.stop - left)


def expand_box(box: Box, margin: int) -> Box:
    rows, columns = (slice(max(0, extent.start - margin), extent.stop + margin) for extent in box)
    return rows, columns


def paste_patch(target_HW3: np.ndarray, patch_HW3: np.ndarray, visible_HW: np.ndarray, gains_3: np.ndarray) -> None:
    cv2.copyTo(cv2.transform(patch_HW3, np.diag(gains_3)), visible_HW.view(np.uint8), target_HW3)


def blend_patch(target_HW3: np.ndarray, patch_HW3: np.ndarray, opacity_HW: np.ndarray, gains_3: np.ndarray) -> None:
    """Like `paste_patch`, with a uint8 opacity."""
    weights_HW = opacity_HW * np.float32(1 / 255)
    target_HW3[:] = cv2.blendLinear(cv2.transform(patch_HW3, np.diag(gains_3)), target_HW3, weights_HW, 1 - weights_HW)


def draw_contact_shadow(
    image_HW3: np.ndarray, outline_HW: np.ndarray, is_ground_HW: np.ndarray, reach: float, has_underside: bool
) -> None:
    """Darken the ground within `reach` pixels of the object's base. It would otherwise appear to float."""
    _, top, _, height = cv2.boundingRect(outline_HW.view(np.uint8))
    base_height = height // (4 if has_underside else 16) + 1
    base = np.s_[top + height - base_height :]
    distances_HW = cv2.distanceTransform((~outline_HW[base]).view(np.uint8), cv2.DIST_L2, 3)
    # The shadow fades upwards. Along the whole base it would look like a dark contour.
    weights_HW = 0.5 * np.minimum((np.arange(len(distances_HW))[:, None] + 1) / base_height, 1) ** 3
    if has_underside:
        weights_HW = np.where(np.logical_or.accumulate(outline_HW[base]), 1, weights_HW / 2)
    opacity_HW = (1 - (distances_HW / reach) ** 2).clip(0) * weights_HW * is_ground_HW[base]
    image_HW3[base] = image_HW3[base] * (1 - _SHADOW_STRENGTH * opacity_HW[..., None])


def draw_shadow(image_HW3: np.ndarray, box: Box) -> None:
    """Darken the ground under the object in `box`, which would otherwise appear to float."""
    height, width = (extent.stop - extent.start for extent in box)
    radius = min(height, width) // 6 + 1
    rows = slice(max(0, box[0].stop - 2 * radius), box[0].stop + radius)
    ground_HW3 = image_HW3[rows, box[1]]
    y_H = np.linspace(-1, 1, 3 * radius)[rows.start - box[0].stop + 2 * radius :][: len(ground_HW3)]
    opacity_HW = np.outer(1 - y_H**2, 1 - np.linspace(-1, 1, width) ** 6)
    ground_HW3[:] = ground_HW3 * (1 - _SHADOW_STRENGTH * opacity_HW[..., None])


def blur_seams(image_HW3: np.ndarray, patch_ids_HW: np.ndarray) -> np.ndarray:
    """Imitate lens blur at patch boundaries, so that a segmenter cannot find outlines from sharp seams."""
    seams_HW = cv2.morphologyEx(patch_ids_HW, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    return cv2.copyTo(cv2.GaussianBlur(image_HW3, (3, 3), 0), seams_HW.view(np.uint8), image_HW3)
