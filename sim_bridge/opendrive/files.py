"""Reads an OpenDRIVE file."""

import gzip
import zlib
from pathlib import Path
from xml.etree import ElementTree

from scenemill.errors import InputError
from scenemill.runtime.child_process import SubprocessCrashError
from sim_bridge.carla_client.maps import iter_map_samples
from sim_bridge.carla_process import iter_in_carla_client
from sim_bridge.opendrive.lanes import build_road_network, iter_lanes
from sim_bridge.opendrive.normalization import normalize_roads, remove_namespaces
from sim_bridge.procedural.road_network import RoadNetwork

MAX_BYTES = 200 << 20
_REMEDY = "check it in an OpenDRIVE viewer and export it again"


def read_network(path: Path, carla_python: str | None = None) -> RoadNetwork:
    try:
        network = _parse_network(_read_document(path), carla_python)
    except SubprocessCrashError:
        raise InputError(f"{path}: crashed CARLA's parser, as a road without geometry does; {_REMEDY}") from None
    except (EOFError, OSError, LookupError, ValueError, ElementTree.ParseError, zlib.error) as error:
        raise InputError(f"{path}: not a readable OpenDRIVE map ({error}); {_REMEDY}") from None
    if not network.routes:
        raise InputError(f"{path}: has no driving lane for the camera; {_REMEDY}")
    return network


def _read_document(path: Path) -> ElementTree.Element:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB; split the map")
    root = ElementTree.fromstring(data.lstrip())
    remove_namespaces(root)
    return root


def _parse_network(root: ElementTree.Element, carla_python: str | None) -> RoadNetwork:
    roads = root.findall("road")
    lanes = list(iter_lanes(roads))
    (samples,) = iter_in_carla_client(
        iter_map_samples,
        carla_python,
        xodr_text=ElementTree.tostring(normalize_roads(roads), "unicode"),
        lane_queries=[(lane.road_index, lane.lane_id, lane.distances_N) for lane in lanes],
    )
    if "error" in samples:
        raise ValueError(samples["error"])
    return build_road_network(
        lanes, samples, is_right_hand_traffic=not any(road.get("rule") == "LHT" for road in roads)
    )
