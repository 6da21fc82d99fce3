"""Writers of small recordings with distinct 96x64 frames. Each returns the `capture` values that read its output."""

import numpy as np

from tests.fakes import save_image, write_pairs

WIDTH, HEIGHT = 96, 64


def make_label_image(index, sky, road, car):
    """Return sky above road, with a car whose position depends on `index`."""
    labels_HW = np.full((HEIGHT, WIDTH), sky, np.uint8)
    labels_HW[HEIGHT // 2 :] = road
    labels_HW[28:48, 4 + 4 * index : 34 + 4 * index] = car
    return labels_HW


def to_red_channel(tags_HW):
    return np.dstack([tags_HW, np.zeros_like(tags_HW), np.zeros_like(tags_HW)])


def write_carla_dump(root, frame_count=3):
    for index in range(frame_count):
        save_image(root / f"semantic/{index:06d}.png", to_red_channel(make_label_image(index, sky=11, road=1, car=14)))
    return {"source": f"carla-dump:{root}", "carla_version": "0.9.15"}


def write_kitti(root, frame_count=3):
    (root / "label_2").mkdir(parents=True)
    for index in range(frame_count):
        save_image(root / f"image_2/{index:06d}.png", np.zeros((HEIGHT, WIDTH, 3), np.uint8))
        box = f"{4 + 4 * index} 28 {33 + 4 * index} 47"
        (root / f"label_2/{index:06d}.txt").write_text(f"Car 0 0 0 {box} 1.5 1.6 3.9 {index - 2} 1.6 12 0\n")
    return {"source": f"kitti:{root}"}


def write_shift(root, frame_count=3):
    for index in range(frame_count):
        tags_HW = make_label_image(index, sky=13, road=7, car=10)
        save_image(root / f"front/semseg/video/{index:08d}_semseg_front.png", to_red_channel(tags_HW))
    return {"source": f"shift:{root}"}


def write_synscapes(root, frame_count=3):
    for index in range(frame_count):
        save_image(root / f"img/class/{index + 1}.png", make_label_image(index, sky=23, road=7, car=26))
    return {"source": f"synscapes:{root}"}


def write_viper(root, frame_count=3):
    for index in range(frame_count):
        save_image(root / f"train/cls/001/001_{index:05d}.png", make_label_image(index, sky=2, road=3, car=24))
    return {"source": f"viper:{root}"}


def write_labelled_dataset(root, frame_count=3):
    write_pairs(root / "train", root / "trainannot", frame_count, 0, [0, 1, 3, 5, 8, 11])
    return {"source": f"camvid:{root}"}


RECORDING_BUILDERS = {
    "carla-dump": write_carla_dump,
    "kitti": write_kitti,
    "shift": write_shift,
    "synscapes": write_synscapes,
    "viper": write_viper,
    "dataset": write_labelled_dataset,
}
