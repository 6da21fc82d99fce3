"""Export in the layout of KITTI's object benchmark: 2D and 3D boxes, and camera calibration."""

import math
from pathlib import Path

import numpy as np

from scenemill.batches.directory_layout import DirectoryLayout
from scenemill.batches.samples import Sample, SampleObject
from scenemill.batches.shards import ShardedBatch
from scenemill.core.camera import BOX_CORNERS_83, Box3D, Camera
from scenemill.core.images import decode_image
from scenemill.core.labels import LabelSet
from scenemill.core.size import Size

DIRECTORY_LAYOUT = DirectoryLayout("training/image_2", "training/masks", uses_index_names=True)
_TYPES_BY_SOURCE_CLASS = {"person": "Pedestrian", "rider": "Cyclist", "train": "Tram"}
"""Any other class is capitalized."""
_ABSENT_3D_FIELDS = "-1 -1 -1 -1000 -1000 -1000 -10"
_MIN_UNOCCLUDED_FRACTIONS = 0.9, 0.5
"""For KITTI's occlusion levels 0 and 1. The rest has level 2."""
_MIN_ENCLOSED_FRACTION = 0.995
_ENLARGEMENT_STEP_COUNT = 9
_LIDAR_TO_CAMERA_34 = np.array([(0, -1, 0, 0), (0, 0, -1, 0), (1, 0, 0, 0)])


def export_kitti(batch: ShardedBatch, output_directory: Path) -> None:
    label_directory, calibration_directory = (output_directory / "training" / name for name in ("label_2", "calib"))
    for directory in (label_directory, calibration_directory, output_directory / "ImageSets"):
        directory.mkdir(parents=True)

    def write_annotations(sample: Sample, _: np.ndarray) -> None:
        camera = sample.record.camera
        filename = f"{DIRECTORY_LAYOUT.get_stem(sample.record)}.txt"
        instances_HW = decode_image(sample.instances)
        lines = [_format_label(entry, batch.labels, camera, instances_HW) for entry in sample.record.objects]
        (label_directory / filename).write_text("".join(lines), newline="\n")
        if camera:
            (calibration_directory / filename).write_text(_format_calibration(camera), newline="\n")

    with (output_directory / "ImageSets/train.txt").open("w", newline="\n") as split_file:
        for record, _ in DIRECTORY_LAYOUT.write_samples(batch, output_directory, write_annotations):
            print(DIRECTORY_LAYOUT.get_stem(record), file=split_file)


def _format_label(entry: SampleObject, labels: LabelSet, camera: Camera | None, instances_HW: np.ndarray) -> str:
    left, top, right, bottom = entry.box
    box_fields = _format_numbers(left, top, right - 1, bottom - 1)
    # A 3D trainer would take placeholder values for a box, so they occur only in samples that have no calibration.
    if entry.is_crowd or (camera and not entry.box3d):
        return f"DontCare -1 -1 -10 {box_fields} {_ABSENT_3D_FIELDS}\n"
    source_class = entry.source_class or labels.classes[labels.names.index(entry.class_name)].source_name
    kitti_type = _TYPES_BY_SOURCE_CLASS.get(source_class, source_class.capitalize())
    box = entry.box3d
    if not (box and camera):
        return f"{kitti_type} 0.00 3 -10 {box_fields} {_ABSENT_3D_FIELDS}\n"
    truncation = _compute_truncation(box, camera, Size.from_array(instances_HW))
    occlusion_level = sum((entry.visible or 0) < fraction * (1 - truncation) for fraction in _MIN_UNOCCLUDED_FRACTIONS)
    pixels_P2 = np.argwhere(instances_HW[top:bottom, left:right] == entry.instance)[:, ::-1] + (left + 0.5, top + 0.5)
    box = _make_upright(box, camera, pixels_P2)
    (x, y, z), (width, height, length) = box.center, box.size
    rotation_y = math.remainder(box.rotation[1] - math.pi / 2, math.tau)
    # The location is the centre of the bottom face.
    fields_3d = _format_numbers(height, width, length, x, y + height / 2, z, rotation_y)
    return f"{kitti_type} {truncation:.2f} {occlusion_level} {box.observation_angle:.2f} {box_fields} {fields_3d}\n"


def _make_upright(box: Box3D, camera: Camera, pixels_P2: np.ndarray) -> Box3D:
    """KITTI's boxes have no pitch or roll. Remove both, and enlarge the box only as far as the object's pixels need."""
    forward_x, _, forward_z = box.axes_33[:, 2]
    upright_box = box.model_copy(update={"rotation": (0, math.atan2(forward_x, forward_z), 0)})
    enclosing_size = upright_box.extend_to_enclose([box]).size
    rays_P3 = np.column_stack([(pixels_P2 - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(pixels_P2))])
    # A slab test in the box's own frame.
    origin_3, directions_P3 = -np.array(box.center) @ upright_box.axes_33, rays_P3 @ upright_box.axes_33
    for size_3 in np.linspace(box.size, enclosing_size, _ENLARGEMENT_STEP_COUNT):
        with np.errstate(divide="ignore", invalid="ignore"):
            depths_2P3 = (np.stack([-size_3, size_3])[:, None] / 2 - origin_3) / directions_P3
        is_hit_P = depths_2P3.min(axis=0).max(axis=1).clip(0) <= depths_2P3.max(axis=0).min(axis=1)
        if is_hit_P.mean() >= _MIN_ENCLOSED_FRACTION:
            break
    return upright_box.model_copy(update={"size": tuple(size_3.tolist())})


def _compute_truncation(box: Box3D, camera: Camera, size: Size) -> float:
    """Return the fraction of the projected box's bounding rectangle that lies outside the image."""
    corners_82 = camera.project_points(box.transform_points(BOX_CORNERS_83))
    return float(1 - np.ptp(corners_82.clip(0, size), axis=0).prod() / max(np.ptp(corners_82, axis=0).prod(), 1e-9))


def _format_calibration(camera: Camera) -> str:
    """KITTI's pixel (0, 0) has its centre at (0, 0). Its readers require every matrix, so all sensors coincide."""
    projection_34 = np.array([(camera.fx, 0, camera.cx - 0.5, 0), (0, camera.fy, camera.cy - 0.5, 0), (0, 0, 1, 0)])
    matrices = dict.fromkeys(("P0", "P1", "P2", "P3"), projection_34)
    matrices |= {"R0_rect": np.eye(3), "Tr_velo_to_cam": _LIDAR_TO_CAMERA_34, "Tr_imu_to_velo": np.eye(3, 4)}
    return "".join(
        f"{name}: {' '.join(f'{value:.12e}' for value in matrix.flat)}\n" for name, matrix in matrices.items()
    )


def _format_numbers(*values: float) -> str:
    return " ".join(f"{value:.2f}" for value in values)
