"""The stand-in's street and its cameras. It shares no geometry code with the product."""

import math
import zlib
from dataclasses import dataclass

import cv2
import numpy as np

START_X, MIDDLE_Y, LENGTH = 1000.0, -500.0, 600.0
ROAD, SIDEWALK, BUILDING, TERRAIN, SKY = 1, 2, 3, 10, 11
PERSON, RIDER, CAR, TRUCK, BUS, MOTORCYCLE, BICYCLE = 12, 13, 14, 15, 16, 18, 19
OLD_TAGS_BY_NEW = np.array([0, 7, 8, 1, 11, 2, 5, 18, 12, 9, 22, 13, 4, 10, 10, 10, 10, 10, 10, 10], np.uint8)
_CORNER_SIGNS = np.indices((2, 2, 2)).reshape(3, -1) * 2 - 1


def format_lane(lane_id, lane_type, width, links=""):
    width_record = f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/>'
    return f'<lane id="{lane_id}" type="{lane_type}" level="false">{links}{width_record}</lane>'


GEOMETRY = f'<geometry s="0" x="{START_X}" y="{-MIDDLE_Y}" hdg="0" length="{LENGTH}"><line/></geometry>'
OPENDRIVE = f"""<OpenDRIVE><header revMajor="1" revMinor="4"/>
<road name="street" length="{LENGTH}" id="1" junction="-1"><planView>{GEOMETRY}</planView>
<lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">
<left>{format_lane(2, "sidewalk", 3)}{format_lane(1, "driving", 3.5)}</left>
<center><lane id="0" type="none" level="false"/></center>
<right>{format_lane(-1, "driving", 3.5)}{format_lane(-2, "sidewalk", 3)}</right>
</laneSection></lanes></road></OpenDRIVE>"""


def pose_to_matrix(pose):
    x, y, z, *angles = pose
    (cp, cy, cr), (sp, sy, sr) = ([function(math.radians(a)) for a in angles] for function in (math.cos, math.sin))
    return np.array(
        [
            [cp * cy, cy * sp * sr - sy * cr, -cy * sp * cr - sy * sr, x],
            [cp * sy, sy * sp * sr + cy * cr, -sy * sp * cr + cy * sr, y],
            [sp, -cp * sr, cp * cr, z],
            [0, 0, 0, 1],
        ]
    )


@dataclass
class Solid:
    name: object
    tag: int
    transform: np.ndarray
    extent: np.ndarray
    mask_id: int
    glass: bool = False
    """The depth camera sees through its centre."""


def make_buildings():
    return [
        Solid(
            None,
            BUILDING,
            pose_to_matrix([x, MIDDLE_Y + side * 20, 6, 0, 0, 0]),
            np.array([13, 5, 6 + x % 7]),
            40000 + int(x) + side,
        )
        for x in np.arange(START_X, START_X + LENGTH, 37)
        for side in (-1, 1)
    ]


def get_street_tags(x_HW, y_HW):
    offsets_HW = np.abs(y_HW - MIDDLE_Y)
    return np.select([offsets_HW < 3.5, offsets_HW < 6.5], [ROAD, SIDEWALK], TERRAIN)


def _compute_corners(solid, to_camera):
    """(3, 8) in the camera's frame."""
    relative = to_camera @ solid.transform
    return relative[:3, :3] @ (_CORNER_SIGNS * solid.extent[:, None]) + relative[:3, 3:]


def _compute_silhouette_area(solid, to_camera, focal):
    """In pixels, were the solid alone and the image unbounded."""
    x, y, z = _compute_corners(solid, to_camera)
    if x.min() <= 0:
        return math.inf
    return cv2.contourArea(cv2.convexHull(np.float32(focal * np.stack([y / x, z / x], axis=1))))


def cast_rays(solids, camera, width, height, fov, get_ground_tags):
    """(H, W) tags, planar depth, and the index of the visible solid, or -1."""
    focal = width / 2 / np.tan(np.radians(fov) / 2)
    right, up = np.meshgrid(
        (np.arange(width) + 0.5 - width / 2) / focal, (height / 2 - np.arange(height) - 0.5) / focal
    )
    rays = np.dstack([np.ones_like(right), right, up]) @ camera[:3, :3].T
    depth = np.minimum(camera[2, 3] / np.maximum(-rays[..., 2], 1e-9), 1000)
    ground_tags = get_ground_tags(camera[0, 3] + depth * rays[..., 0], camera[1, 3] + depth * rays[..., 1])
    tags = np.where(depth == 1000, SKY, ground_tags).astype(np.uint8)
    solid_index_HW, to_camera = np.full((height, width), -1), np.linalg.inv(camera)
    for index, solid in enumerate(solids):
        x, y, z = _compute_corners(solid, to_camera)
        if x.max() <= 0 or (y * focal > x * width / 2).all() or (y * focal < -x * width / 2).all():
            continue
        window = np.s_[:, :]
        if x.min() > 0:
            columns, rows = (width / 2 + focal * y / x).clip(0, width), (height / 2 - focal * z / x).clip(0, height)
            window = np.s_[int(rows.min()) : int(rows.max()) + 1, int(columns.min()) : int(columns.max()) + 1]
        origin, steps = (
            (camera[:3, 3] - solid.transform[:3, 3]) @ solid.transform[:3, :3],
            rays[window] @ solid.transform[:3, :3] + 1e-12,
        )
        first_hit, second_hit = (-solid.extent - origin) / steps, (solid.extent - origin) / steps
        entry_depth, exit_depth = (
            np.minimum(first_hit, second_hit).max(axis=2),
            np.maximum(first_hit, second_hit).min(axis=2),
        )
        hit = (entry_depth < exit_depth) & (entry_depth > 0) & (entry_depth < depth[window])
        depth[window][hit], tags[window][hit], solid_index_HW[window][hit] = entry_depth[hit], solid.tag, index
    return tags, depth, solid_index_HW


def render_cameras(solids, camera, width, height, fov, old_tags=False, get_ground_tags=get_street_tags):
    """Returns the three cameras' BGRA images, a checksum of the tags, and the visible objects' ground truth."""
    view, focal = (camera, width, height, fov, get_ground_tags), width / 2 / np.tan(np.radians(fov) / 2)
    tags, depth, solid_index_HW = cast_rays(solids, *view)
    truth, to_camera = [], np.linalg.inv(camera)
    for index in np.unique(solid_index_HW[tags >= PERSON]):
        solid, (rows, columns) = solids[index], np.nonzero(solid_index_HW == index)
        x, y, z = (to_camera @ solid.transform)[:3, 3].tolist()
        box = [int(value) for value in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]
        distance = float(np.median(depth[rows, columns]))
        truth.append(
            {"name": solid.name, "tag": solid.tag, "center": [y, -z, x], "box": box, "distance": distance}
            | {"visible_fraction": len(rows) / _compute_silhouette_area(solid, to_camera, focal)}
            | {"location": solid.transform[:3, 3].tolist()}
        )
        if solid.glass:
            u, v = (columns - box[0]) / (box[2] - box[0]), (rows - box[1]) / (box[3] - box[1])
            window = (np.abs(u - 0.5) < 0.4) & (np.abs(v - 0.35) < 0.2)
            depth[rows[window], columns[window]] = cast_rays(solids[:index] + solids[index + 1 :], *view)[1][
                rows[window], columns[window]
            ]

    instance_tags, instance_index_HW, instanced = (
        tags,
        solid_index_HW,
        [solid for solid in solids if solid.tag != TERRAIN],
    )
    if len(instanced) < len(solids):  # The instance camera skips landscape.
        instance_tags, _, instance_index_HW = cast_rays(instanced, *view)
    ids = np.array([*(solid.mask_id % 65536 for solid in instanced), 0])[instance_index_HW]
    steps, zeros = np.round(depth / 1000 * 16777215).astype(int), np.zeros_like(ids)
    semantic_tags, instance_tags = (OLD_TAGS_BY_NEW[value] if old_tags else value for value in (tags, instance_tags))
    channels = {
        "semantic_segmentation": (zeros, zeros, semantic_tags),
        "instance_segmentation": (ids >> 8, ids & 255, instance_tags),
        "depth": (steps >> 16, steps >> 8 & 255, steps & 255),
    }
    images = {name: np.dstack([*bgr, zeros + 255]).astype(np.uint8) for name, bgr in channels.items()}
    return images, zlib.crc32(tags.tobytes()), truth
