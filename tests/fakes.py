"""Small synthetic datasets and frames."""

import cv2
import numpy as np
from PIL import Image

from generator.objects.bank import BankEntry
from generator.objects.classes import get_class_indices
from generator.objects.verification import Detection
from scenemill.batches.exports import open_batch
from scenemill.core.frame import Frame
from scenemill.core.label_sets import CAMVID11
from scenemill.core.size import Size
from scenemill.core.source_classes import SOURCE_CLASSES


def make_blocky_mask(rng, values, size=(96, 64)):
    return cv2.resize(rng.choice(np.array(values, np.uint8), (4, 6)), size, interpolation=cv2.INTER_NEAREST)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_pairs(
    image_directory, mask_directory, count, seed, values, palette=CAMVID11.palette, suffixes=("", ""), prefix="photo"
):
    """Images in which each mask value has its palette colour."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        mask = make_blocky_mask(rng, values)
        image = np.clip(palette[mask] + rng.normal(0, 6, (*mask.shape, 3)), 0, 255).astype(np.uint8)
        save_image(image_directory / f"{prefix}_{seed:06d}_{index:06d}{suffixes[0]}.png", image)
        save_image(mask_directory / f"{prefix}_{seed:06d}_{index:06d}{suffixes[1]}.png", mask)


def write_camvid(root):
    """Has sky, building, road, tree, car and void."""
    for seed, split in enumerate(("train", "val")):
        write_pairs(root / split, root / f"{split}annot", 6, seed, [0, 1, 3, 5, 8, 11])
    return root


def make_flat_frame(*objects, size=(160, 96)):
    """Sky over road, and rectangles (class, instance, box, metres) drawn in order."""
    width, height = size
    semantic = np.full((height, width), SOURCE_CLASSES.index("sky"), np.uint8)
    instance, depth = np.zeros((height, width), np.int32), np.full((height, width), np.inf, np.float32)
    for name, instance_id, (left, top, right, bottom), metres in (
        ("road", 0, (0, height // 2, width, height), 9),
        *objects,
    ):
        window = np.s_[top:bottom, left:right]
        semantic[window], instance[window], depth[window] = SOURCE_CLASSES.index(name), instance_id, metres
    return Frame(Size(*size), semantic, instance, depth)


def confirm_candidate(image_HW3, candidate, device=None):
    """A detector that sees one whole object of every class in the candidate, so that the mask decides."""
    height, width = candidate.outline_hw.shape
    return [
        *(Detection(name, 0.9, np.array([0, 0, width, height])) for name in ("person", "car", "truck", "bus")),
        Detection("bicycle", 0.6, np.array([0, height / 2, width, height])),
    ]


def make_bank_entry(mask_HW, class_name, labels, **fields):
    """The entry of the only object of `class_name` in `mask_HW`, seen on the optical axis in medium light."""
    left, top, width, height = cv2.boundingRect(np.isin(mask_HW, get_class_indices(class_name, labels)).view(np.uint8))
    defaults = {
        "image_hash": "0" * 64,
        "box": (left, top, left + width, top + height),
        "frame_width": mask_HW.shape[1],
        "height_m": 1.6,
        "azimuth": 0,
        "illumination": (4.6,) * 3,
        "ground_color": (4.6,) * 3,
    }
    return BankEntry(class_name=class_name, **defaults | fields)


def make_road_mask(labels, size=(320, 192)):
    """Sky over road."""
    mask_HW = np.full(size[::-1], labels.get_class_index("road"), np.uint8)
    mask_HW[: size[1] // 2] = labels.get_class_index("sky")
    return mask_HW


def draw_person(mask_HW, class_index, left, bottom, height):
    """A head, a body and two legs, a third as wide as high."""
    unit = height // 12
    top = bottom - 12 * unit
    mask_HW[top : top + 2 * unit, left + 3 * unit // 2 : left + 5 * unit // 2] = class_index
    mask_HW[top + 2 * unit : top + 7 * unit, left : left + 4 * unit] = class_index
    for leg_left in (left, left + 5 * unit // 2):
        mask_HW[top + 7 * unit : bottom, leg_left : leg_left + 3 * unit // 2] = class_index


def write_street_dataset(root, batch, labels=CAMVID11):
    """Generated streets without the generated mark. One has another size, and one shows only sky.

    The first three have an unoccluded person, cyclist and car in a corner.
    """
    images, rng = open_batch(batch).images, np.random.default_rng(0)
    class_indices = np.uint8([labels.get_class_index(label.source_name) for label in CAMVID11.classes] + [255] * 245)
    for index in range(5):
        image, mask = (array[:, 16 * (index == 3) :].repeat(2, 0).repeat(2, 1) for array in images.read_sample(index))
        if index < 3:
            image, mask = image.copy(), mask.copy()
            mask[-84:, 8:128] = CAMVID11.get_class_index("road")
            draw_person(mask, CAMVID11.get_class_index("person"), 12, len(mask) - 12, 60)
            draw_person(mask, CAMVID11.get_class_index("rider"), 38, len(mask) - 12, 60)
            mask[-62:-12, 64:124] = CAMVID11.get_class_index("car")
            image[-84:, 8:128] = CAMVID11.palette[mask[-84:, 8:128]] // 2 + 20 * index
        if index == 4:
            image, mask = rng.integers(256, size=image.shape, dtype=np.uint8), 0 * mask
        save_image(root / f"images/vue n°{index}.v2.png", image)
        save_image(root / f"masks/vue n°{index}.v2.png", class_indices[mask])
    (root / "labels.yaml").write_text(labels.model_dump_json())
    return root
