"""Converts the replies of the client's process to frames."""

from collections import Counter

import cv2

from scenemill.core.camera import Camera
from scenemill.core.frame import Frame
from scenemill.core.size import Size
from sim_bridge.carla_boxes import BOX_CLASSES, CarlaBox, merge_part_boxes, poses_to_matrices, to_camera_frame
from sim_bridge.carla_client.actors import classify_actor
from sim_bridge.carla_client.messages import ActorRecord, RawFrame, SessionHeader
from sim_bridge.carla_frames import decode_carla_frame
from sim_bridge.carla_tags import get_tag_table


class FrameDecoder:
    """Decodes the frames of one session, in order, and adds to `diagnostics`."""

    def __init__(self, header: SessionHeader, diagnostics: Counter[str]) -> None:
        self._tags = get_tag_table(tuple(header["version"]))
        self._class_names_by_tag = dict(enumerate(self._tags.class_names, start=1))
        self._diagnostics = diagnostics
        self._actor_boxes: dict[int, CarlaBox] = {}
        self._static_boxes = merge_part_boxes(
            [
                CarlaBox.from_reported(class_name, box["pose"], box["extent"], is_actor_box=False)
                for box in header["scenery"]
                if (class_name := self._class_names_by_tag.get(box["tags"][0], "")) in BOX_CLASSES
            ]
        )
        diagnostics["repaired boxes"] += sum(box.is_repaired for box in self._static_boxes)

    def decode_frame(self, raw_frame: RawFrame) -> Frame:
        self._diagnostics.update(raw_frame["diagnostics"])
        known_boxes = self._actor_boxes | {actor["id"]: self._convert_actor(actor) for actor in raw_frame["new_actors"]}
        self._actor_boxes = {actor_id: known_boxes[actor_id] for actor_id in raw_frame["actor_ids"]}
        poses_N44 = poses_to_matrices(raw_frame["actor_poses_N6"])
        world_boxes = list(map(CarlaBox.apply_transform, self._actor_boxes.values(), poses_N44)) + self._static_boxes

        semantic_HW3, instance_HW3, depth_HW3 = (
            cv2.cvtColor(image_HW4, cv2.COLOR_BGRA2RGB) for image_HW4 in raw_frame["images"]
        )
        parameters = raw_frame["camera"]
        camera = Camera.from_fov(
            Size.from_array(depth_HW3), parameters["fov"], parameters["height"], parameters["pitch"]
        )
        boxes = to_camera_frame(poses_to_matrices(raw_frame["camera_pose"])[0], world_boxes, camera)
        return decode_carla_frame(self._tags, semantic_HW3, instance_HW3, depth_HW3, camera, boxes)

    def _convert_actor(self, actor: ActorRecord) -> CarlaBox:
        tags = [] if self._tags.has_single_vehicle_tag else actor["tags"]
        tag_classes = [self._class_names_by_tag.get(tag, "") for tag in tags]
        class_name = classify_actor(actor["type_id"], actor["attributes"], tag_classes)
        assert class_name
        box = CarlaBox.from_reported(class_name, actor["pose"], actor["extent"], is_actor_box=True)
        self._diagnostics["repaired boxes"] += box.is_repaired
        return box
