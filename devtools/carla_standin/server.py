"""The stand-in's RPCs, as CARLA 0.9.16 numbers them. Run with a JSON configuration; prints its port."""

import itertools
import json
import os
import struct
import sys
import threading
import time
import traceback
from collections import Counter

import msgpack

from devtools.carla_standin.scene import OLD_TAGS_BY_NEW, OPENDRIVE, RIDER, pose_to_matrix, render_cameras
from devtools.carla_standin.streams import WORLD_STREAM, StreamServer, start_listener
from devtools.carla_standin.traffic_monitor import TrafficMonitor
from devtools.carla_standin.world import BLUEPRINTS, StandInWorld

STREAM_TYPES = {"depth": 1, "semantic_segmentation": 14, "instance_segmentation": 15, "world": 17}
"""A 0.9.15 server numbers the world stream and the attribute types one lower."""
INT, FLOAT, STRING = 2, 3, 4
SPAWN, DESTROY, TRANSFORM, WALKER_STATE, PHYSICS = 0, 1, 6, 7, 14
FREE_RUNNING = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]


class RpcError(Exception):
    pass


def encode_transform(pose):
    return [list(pose[:3]), list(pose[3:])]


def encode_box(pose, extent):
    return [list(pose[:3]), list(map(float, extent)), list(pose[3:]), 0]


class StandInServer:
    """Every public method is an RPC. `config["opendrive"]` is the path of a map; most other keys inject faults."""

    def __init__(self, config):
        town = None
        if "opendrive" in config:
            from devtools.carla_standin.town import StandInTown  # Slow to import.

            town = StandInTown(config["opendrive"])
        self.monitor = TrafficMonitor()
        self.config, self.world, self.streams, self.lock = (
            config,
            StandInWorld(config, town),
            StreamServer(),
            threading.RLock(),
        )
        self.settings = config.get("settings", FREE_RUNNING)
        self.frame, self.episode, self.town = 1, 77, config.get("town", "Town01")
        self.calls, self.truth, self.spawned, self.previous = Counter(), {}, Counter(), {}
        self.spawn_poses = []
        self.type_offset = int(self.version().startswith("0.9.15"))
        self.render_settings, self.render_seconds, self.image_count = None, 0.0, 0

    def version(self):
        return self.config.get("version", "0.9.16")

    def get_episode_info(self):
        return [self.episode, [self.streams.make_token(WORLD_STREAM)]]

    def get_sensor_token(self, stream):
        self.streams.expect_subscriber(stream)
        return [self.streams.make_token(stream)]

    def get_episode_settings(self):
        return self.settings

    def set_episode_settings(self, settings):
        self.settings = settings
        self._publish_state()
        return self.frame

    def tick_cue(self):
        self._advance_frame()
        self._publish_images()
        return self.frame

    def get_required_files(self, directory):
        return ["Nav/town.bin"] if self.world.town and directory == "Nav" else []

    def request_file(self, _):
        return self.world.town.navigation_mesh

    def query_lights_state(self, _):
        return []

    def get_map_info(self):
        return [f"Carla/Maps/{self.town}", [encode_transform(pose) for pose in self.world.list_spawn_points()]]

    def get_map_data(self):
        return self.world.town.opendrive if self.world.town else OPENDRIVE

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/{name}" for name in ("Town01", "Town03", "Town12")]

    def load_new_episode(self, name, reset_settings, _):
        self.town, self.episode, self.world = name, self.episode + 1, StandInWorld(self.config, self.world.town)
        self.settings = FREE_RUNNING if reset_settings else self.settings
        self._advance_frame(flags=1)

    def get_actor_definitions(self):
        definitions = [(name, self._list_attributes(name)) for name in (*BLUEPRINTS, "controller.ai.walker")]
        camera_attributes = [("image_size_x", INT, "800"), ("image_size_y", INT, "600"), ("fov", FLOAT, "90")]
        definitions += [(f"sensor.camera.{name}", camera_attributes) for name in STREAM_TYPES if name != "world"]
        return [
            [
                number,
                name,
                name.replace(".", ","),
                [[key, kind - self.type_offset, value, [value], True, False] for key, kind, value in attributes],
            ]
            for number, (name, attributes) in enumerate(definitions, start=1)
            if name not in self.config.get("missing_blueprints", [])
        ]

    def spawn_actor(self, description, transform):
        return self.spawn_actor_with_parent(description, transform, 0)

    def spawn_actor_with_parent(self, description, transform, parent, *_):
        pose = transform[0] + transform[1]
        if not parent and self.world.is_occupied(pose):
            raise RpcError("Spawn failed because of collision at spawn position")
        self.spawned[description[1]] += 1
        self.spawn_poses.append(pose)
        attributes = {name: value for name, _, value in description[2]}
        return self._describe_actor(self.world.add_actor(description[1], pose, parent=parent, attributes=attributes))

    def get_actors_by_id(self, ids):
        return [self._describe_actor(self.world.actors[actor_id]) for actor_id in ids if actor_id in self.world.actors]

    def get_actor_bounding_box(self, actor_id):
        actor = self.world.actors[actor_id]
        return encode_box([*actor.offset, 0, 0, 0], actor.overrides.get("reported", actor.extent))

    def destroy_actor(self, actor_id):
        if not self.world.actors.pop(actor_id, None):
            raise RpcError("unable to destroy actor: not found")
        return True

    def get_environment_objects(self, _):
        parts = [(prop, part) for prop in self.config.get("scenery", []) for part in prop.get("parts", [prop])]
        return [
            [
                encode_transform(prop["pose"]),
                encode_box(part["pose"], part["extent"]),
                (1 << 63) + number,
                "prop",
                self._encode_tag(prop["tag"]),
            ]
            for number, (prop, part) in enumerate(parts)
        ]

    def apply_batch(self, commands, _):
        self.monitor.start_batch(self.world)
        return [self._call_method(self._apply_command, *command[0]) for command in commands]

    def set_actor_simulate_physics(self, *_):
        pass

    set_actor_collisions = set_annotations_traverse_translucency = update_lights_state = set_actor_simulate_physics

    def get_state(self):
        """Not a CARLA RPC: the state that tests assert on."""
        names = "settings", "calls", "truth", "spawned", "spawn_poses", "town", "render_settings", "render_seconds"
        return {name: getattr(self, name) for name in names} | {
            "actors": [actor.type_id for actor in self.world.actors.values()],
            "rendered_ticks": self.image_count,
            **self.monitor.get_statistics(),
        }

    def _apply_command(self, index, fields):
        if index == SPAWN:
            return self.spawn_actor_with_parent(fields[0], fields[1], fields[2][1] if fields[2][0] else 0)[0]
        if index == DESTROY:
            self.destroy_actor(fields[0])
        elif index == TRANSFORM:
            self.monitor.move_actor(self.world.actors[fields[0]], fields[1][0] + fields[1][1])
        elif index == WALKER_STATE:
            (x, y, ground_z), rotation = fields[1]
            self.monitor.move_actor(self.world.actors[fields[0]], [x, y, ground_z + 0.9, *rotation], is_walking=True)
        elif index != PHYSICS:
            raise RpcError(f"command {index} is not in the stand-in")
        return fields[0]

    def _encode_tag(self, tag):
        return int(OLD_TAGS_BY_NEW[tag]) if self.config.get("old_tags") else tag

    def _list_attributes(self, type_id):
        _, base_type, wheels, _ = BLUEPRINTS.get(type_id, [None] * 4)
        vehicle = [("base_type", STRING, base_type), ("number_of_wheels", INT, str(wheels))] if wheels else []
        return [("role_name", STRING, "autopilot"), *vehicle]

    def _describe_actor(self, actor):
        attributes = {name: value for name, _, value in self._list_attributes(actor.type_id)} | actor.attributes
        description = [
            1,
            actor.type_id,
            [[name, STRING - self.type_offset, value] for name, value in attributes.items() if value is not None],
        ]
        rider_tags = [RIDER] * (attributes.get("number_of_wheels") == "2")
        tags = actor.overrides.get("tags", [*rider_tags, actor.tag] if actor.tag else [])
        stream_token = self.streams.make_token(actor.id) if actor.type_id.startswith("sensor.") else b""
        return [
            actor.id,
            actor.parent,
            description,
            self.get_actor_bounding_box(actor.id),
            bytes(map(self._encode_tag, tags)),
            stream_token,
        ]

    def _advance_frame(self, flags=0):
        self.frame += 1
        self.world.advance_time(0.1 if self.image_count else 0)
        self._publish_state(flags, is_tick=True)

    def _publish_state(self, flags=0, is_tick=False):
        step = self.settings[2][1] if self.settings[2][0] else 0.02
        records = [
            struct.pack("<IB6f90x", actor.id, 1, *self.world.get_world_pose(actor))
            for actor in self.world.actors.values()
        ]
        body = struct.pack("<Qdf12xI", self.episode, time.time(), step, flags) + b"".join(records)
        message_type = STREAM_TYPES["world"] - self.type_offset
        if self.image_count == self.config.get("abort_client_at", -1):
            message_type, self.config["abort_client_at"] = message_type + 100, -1  # As from another release.
        if is_tick and any(
            actor.type_id == self.config.get("abort_client_with") for actor in self.world.actors.values()
        ):
            message_type += 100
        self.streams.send_message(WORLD_STREAM, message_type, self.frame, [0] * 6, body)

    def _publish_images(self):
        cameras = [actor for actor in self.world.actors.values() if actor.type_id.startswith("sensor.")]
        if not cameras:
            return
        self.image_count += 1
        if self.image_count == self.config.get("exit_at"):
            os._exit(1)
        self.monitor.record_tick(self.world)
        for _, colocated_cameras in itertools.groupby(cameras, key=lambda camera: (camera.pose, camera.attributes)):
            self._publish_view(list(colocated_cameras))

    def _publish_view(self, cameras):
        started, pose = time.perf_counter(), self.world.get_world_pose(cameras[0])
        camera_attributes = cameras[0].attributes
        size = (
            int(camera_attributes["image_size_x"]),
            int(camera_attributes["image_size_y"]),
            float(camera_attributes["fov"]),
        )
        images, key, self.truth[key] = render_cameras(
            self.world.list_solids(pose),
            pose_to_matrix(pose),
            *size,
            self.config.get("old_tags"),
            self.world.get_ground_tags,
        )
        self.render_settings = self.settings
        self.render_seconds += time.perf_counter() - started
        for camera in cameras:
            name = camera.type_id.rpartition(".")[2]
            message = (
                camera.id,
                STREAM_TYPES[name],
                self.frame,
                pose,
                struct.pack("<IIf", *size) + images[name].tobytes(),
            )
            if name == self.config.get("late_camera"):
                threading.Timer(0.05, self.streams.send_message, message).start()
            elif name != self.config.get("silent_camera") and not (
                name == self.config.get("drops_first_frame") and self.image_count == 1
            ):
                if name == self.config.get("stale_camera"):
                    self.streams.send_message(*self.previous.get(camera.id, message))
                self.streams.send_message(*message)
            self.previous[camera.id] = message

    def _call_method(self, method, *arguments):
        try:
            value = method(*arguments)
        except RpcError as error:
            return [[0, [str(error)]]]
        return [[False]] if value is None else [[1, value]]

    def _serve_connection(self, connection):
        requests = msgpack.Unpacker()
        while data := connection.recv(1 << 20):
            requests.feed(data)
            for _, number, name, (_, *arguments) in requests:
                with self.lock:
                    self.calls[name] += 1
                    try:
                        if [name, self.calls[name]] == self.config.get("fail"):
                            raise RpcError("injected failure")
                        method = getattr(self, name)
                        reply = (
                            None,
                            method(*arguments) if name == "apply_batch" else self._call_method(method, *arguments),
                        )
                    except Exception as error:
                        traceback.print_exc()
                        reply = f"{name}: {error}", None
                    packed = msgpack.packb([1, number, *reply])
                connection.sendall(packed)

    def _serve_forever(self):
        print(start_listener(self._serve_connection), flush=True)
        while True:
            time.sleep(0.02)
            with self.lock:
                if not self.settings[0] or self.config.get("external_ticks"):
                    self._advance_frame()


if __name__ == "__main__":
    StandInServer(json.loads(sys.argv[1]))._serve_forever()
