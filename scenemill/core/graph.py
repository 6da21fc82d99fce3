"""Scene graphs: nodes and labelled edges that describe one frame, background included."""

import base64
import hashlib
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import pydantic

from scenemill.core.camera import Box3D, Camera
from scenemill.core.images import decode_image, encode_small_png
from scenemill.core.labels import IGNORE, ClassName
from scenemill.core.layout import Layout
from scenemill.core.region_maps import RegionRuns
from scenemill.core.relations import DEPTH_SPLITS, GRID, Relation, compute_intersection_area
from scenemill.core.schema import StrictModel, make_optional_field
from scenemill.core.size import SizeField

MAX_NODES = 4096
_MAX_RIDER_BIKE_GAP_M = 1.5

GridIndex = Annotated[int, pydantic.Field(ge=0, lt=GRID)]
Png = Annotated[
    bytes,
    pydantic.BeforeValidator(lambda value: base64.b64decode(value) if isinstance(value, str) else value),
    pydantic.PlainSerializer(lambda value: base64.b64encode(value).decode(), when_used="json"),
    pydantic.WithJsonSchema({"type": "string", "contentEncoding": "base64", "contentMediaType": "image/png"}),
]
Edge = tuple[str, Relation, str]


class Node(StrictModel):
    model_config = pydantic.ConfigDict(use_attribute_docstrings=True)
    extra_input_keys = frozenset({"class_name"})

    id: str = pydantic.Field(min_length=1, max_length=100)
    class_name: ClassName = pydantic.Field(alias="class")
    cell: tuple[GridIndex | None, GridIndex | None] | None = None
    """The grid column and row of the visible box's centre. The layout model predicts either one if it is null."""
    depth: int | None = pydantic.Field(None, ge=0, le=len(DEPTH_SPLITS))
    """The depth bin of `distance`."""
    box: tuple[int, int, int, int] | None = None
    """The bounding box of the visible pixels: left, top, right and bottom. Right and bottom are exclusive."""
    box3d: Box3D | None = None
    distance: float | None = pydantic.Field(None, ge=0)
    """The median depth of the visible pixels, in metres."""
    visible: float | None = pydantic.Field(None, ge=0, le=1)
    """The unoccluded fraction of the object, if the source provides it."""
    region: int | None = pydantic.Field(None, ge=1, le=MAX_NODES)
    """The pixel value of the node's mask in the graph's `regions`."""
    crowd: bool | None = None
    """Whether the mask may cover several touching people or vehicles, because its source had no instance id for it."""


class SceneGraph(StrictModel):
    model_config = pydantic.ConfigDict(use_attribute_docstrings=True)

    version: Literal[1] = 1
    nodes: tuple[Node, ...] = pydantic.Field(max_length=MAX_NODES)
    edges: tuple[Edge, ...] = pydantic.Field((), max_length=16 * MAX_NODES)
    size: SizeField | None = None
    camera: Camera | None = None
    image_hash: str | None = pydantic.Field(None, alias="photo", pattern="^[0-9a-f]{64}$")
    """The perceptual hash of the real image whose labels the graph came from. Scoring uses it to detect leakage."""
    regions: Png | None = pydantic.Field(None, repr=False)
    """All masks in one greyscale PNG; 0 where there is no node."""
    markings: Png | None = make_optional_field()
    """Lane markings and crossings as a greyscale PNG; 0 elsewhere. They apply only to the pixels of road nodes."""

    @pydantic.model_validator(mode="after")
    def _validate_node_ids(self) -> Self:
        id_counts = Counter(node.id for node in self.nodes)
        if len(id_counts) < len(self.nodes):
            raise ValueError(f"two nodes have the id {id_counts.most_common(1)[0][0]!r}; rename one")
        for edge in self.edges:
            for node_id in (edge[0], edge[2]):
                if node_id not in id_counts:
                    raise ValueError(
                        f"the edge {list(edge)} names {node_id!r}, which is not a node id; correct or remove it"
                    )
        return self

    @property
    def is_laid_out(self) -> bool:
        """Whether nodes and masks correspond one to one."""
        if self.regions is None or not all(node.region for node in self.nodes):
            return False
        return int(np.count_nonzero(RegionRuns(decode_image(self.regions)).areas_R[1:])) == len(self.nodes)

    def strip_geometry(self) -> "SceneGraph":
        """Return a copy with only the classes, cells, depth bins and edges, which are what the paper's graphs have."""
        cleared_fields = dict.fromkeys(("box", "box3d", "distance", "visible", "region", "crowd"))
        nodes = tuple(node.model_copy(update=cleared_fields) for node in self.nodes)
        return self.model_copy(update={"nodes": nodes, "regions": None, "markings": None, "camera": None})

    def to_layout(self, get_class_index: Callable[[str], int]) -> Layout:
        """Decode the stored masks. `get_class_index` maps a node's class name to its index in a label set."""
        assert self.regions, "the graph has no `regions`; predict its layout first"
        regions_HW = decode_image(self.regions).astype(np.uint16)
        max_node_region = max((node.region or 0 for node in self.nodes), default=0)
        classes_R = np.full(max(int(regions_HW.max()), max_node_region) + 1, IGNORE, np.uint8)
        for node in self.nodes:
            if node.region:
                classes_R[node.region] = get_class_index(node.class_name)
        markings_HW = self._decode_markings(regions_HW, len(classes_R))
        for rider_region, bike_region in self.find_merged_riders(get_class_index).items():
            regions_HW[regions_HW == rider_region] = bike_region
        return Layout(regions_HW, classes_R, markings_HW=markings_HW, yaws_R=self._compute_yaws(len(classes_R)))

    def _decode_markings(self, regions_HW: np.ndarray, region_count: int) -> np.ndarray | None:
        """Combine `markings` with the `road line` nodes. An edit can cover stored markings with another class."""
        line_regions = [node.region for node in self.nodes if node.region and node.class_name == "road line"]
        if self.markings is None:
            return np.isin(regions_HW, line_regions) if line_regions else None
        is_road_R = np.zeros(region_count, bool)
        is_road_R[[node.region for node in self.nodes if node.region and node.class_name == "road"]] = True
        markings_HW = decode_image(self.markings) > 0
        markings_HW[markings_HW] = is_road_R[regions_HW[markings_HW]]
        return markings_HW | np.isin(regions_HW, line_regions) if line_regions else markings_HW

    def _compute_yaws(self, region_count: int) -> np.ndarray | None:
        yaws_R = np.full(region_count, np.nan, np.float32)
        for node in self.nodes:
            if node.region and node.box3d:
                yaws_R[node.region] = node.box3d.observation_angle
        return None if np.isnan(yaws_R).all() else yaws_R

    def find_merged_riders(self, get_class_index: Callable[[str], int]) -> dict[int, int]:
        """Map a rider's region to its bike's where both have one class, because a cyclist is then one instance."""
        class_names = {node.region: node.class_name for node in self.nodes}
        return {
            rider_region: bike_region
            for rider_region, bike_region in self.find_rider_bike_pairs()
            if get_class_index("rider") == get_class_index(class_names[bike_region])
        }

    def group_nodes_by_region(self, get_class_index: Callable[[str], int]) -> dict[int, list[Node]]:
        """Return the nodes of every region of `to_layout`. A rider that is merged into a bike follows that bike."""
        nodes_by_region = {node.region: [node] for node in self.nodes if node.region}
        for rider_region, bike_region in self.find_merged_riders(get_class_index).items():
            nodes_by_region[bike_region] += nodes_by_region.pop(rider_region)
        return nodes_by_region

    def find_rider_bike_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield the regions of every rider and of the bike, at a similar distance, with the largest box overlap."""
        bikes = [node for node in self.nodes if node.class_name in ("bicycle", "motorcycle")]
        for rider in self.nodes:
            if rider.class_name != "rider" or not rider.region or not rider.box:
                continue
            candidates = [
                (compute_intersection_area(rider.box, bike.box, margin=1), bike.region)
                for bike in bikes
                if bike.region
                and bike.box
                and abs((bike.distance or 0) - (rider.distance or 0)) < _MAX_RIDER_BIKE_GAP_M
            ]
            overlap_area, bike_region = max(candidates, default=(0, 0))
            if overlap_area:
                yield rider.region, bike_region

    def pack(self) -> "PackedGraph":
        document = self.model_dump_json(exclude={"regions"}, exclude_none=True).encode()
        graph_id = hashlib.sha256(document + (self.regions or b"")).hexdigest()[:15]
        return PackedGraph(graph_id, zlib.compress(document), self.regions)


def make_node_id(class_name: str, existing_ids: Container[str]) -> str:
    """Return the first id of the form `CLASS-N` that is not in `existing_ids`."""
    candidates = (f"{class_name.replace(' ', '-')}-{number}" for number in itertools.count(1))
    return next(node_id for node_id in candidates if node_id not in existing_ids)


def encode_regions(regions_HW: np.ndarray) -> bytes:
    return encode_small_png(regions_HW.astype(np.uint8 if regions_HW.max() < 256 else np.uint16))


@dataclass(frozen=True)
class PackedGraph:
    """The stored form of a graph. `id` is a content hash, and `document` is compressed JSON."""

    id: str
    document: bytes
    regions: bytes | None

    def unpack(self) -> SceneGraph:
        graph = SceneGraph.model_validate_json(zlib.decompress(self.document))
        return graph.model_copy(update={"regions": self.regions})
