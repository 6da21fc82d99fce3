"""A town under construction: its ground, and the objects placed on it so far."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from scenemill.core.seeds import make_rng
from sim_bridge.procedural.mesh import Mesh, MeshModel, make_grid_mesh
from sim_bridge.procedural.occupancy_grid import OccupancyGrid
from sim_bridge.procedural.road_network import SURFACES, Pose, RoadNetwork
from sim_bridge.procedural.road_types import ModelFactory
from sim_bridge.procedural.town_parameters import TownParameters

Scale = float | tuple[float, float, float]
VARIANT_COUNT = 48
"""Per model factory. Caching the variants saves most of the build time; each instance has its own scale."""


@dataclass(frozen=True)
class PlacedObject:
    class_name: str
    mesh: Mesh
    pose: Pose
    scale: Scale

    @property
    def world_mesh(self) -> Mesh:
        cos, sin = math.cos(self.pose.heading), math.sin(self.pose.heading)
        rotation = np.array([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)])
        vertices = self.mesh.vertices_V3 @ (np.reshape(self.scale, (-1, 1)) * rotation) + self.pose[:3]
        return Mesh(vertices, self.mesh.triangles_T3)


class Town:
    def __init__(self, network: RoadNetwork, parameters: TownParameters, rng: np.random.Generator) -> None:
        self.network = network
        self.parameters = parameters
        self.rng = rng
        self.occupancy = OccupancyGrid(network)
        self.objects: list[PlacedObject] = []
        self._street_points = np.concatenate([strip.center.points_N3[::2] for strip in network.strips])
        self._street_kd_tree = KDTree(self._street_points[:, :2])
        self.surfaces: list[tuple[str, Mesh]] = [("terrain", self._build_terrain())]
        for strip in network.strips:
            self.add_surface(SURFACES[strip.kind], strip.left_N3, strip.right_N3)

    def sample_bernoulli(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def choose_factory(self, weights: dict[ModelFactory, float]) -> ModelFactory:
        cumulative_weights = np.cumsum(list(weights.values()))
        index = np.searchsorted(cumulative_weights, self.rng.random() * cumulative_weights[-1], side="right")
        return list(weights)[index]

    def sample_model(self, factory: ModelFactory) -> MeshModel:
        return get_model_variant(factory, int(self.rng.integers(VARIANT_COUNT)))

    def add_model(self, model: MeshModel, pose: Pose, scale: Scale = 1.0) -> None:
        self.objects += [PlacedObject(class_name, mesh, pose, scale) for class_name, mesh in model]

    def add_surface(self, class_name: str, left_N3: np.ndarray, right_N3: np.ndarray) -> None:
        """Add ground between two lines, with vertical sides as kerbs."""
        kerb_depth = (0, 0, 0.0 if class_name == "road" else 0.3)
        self.surfaces.append(
            (class_name, make_grid_mesh(np.stack([left_N3 - kerb_depth, left_N3, right_N3, right_N3 - kerb_depth])))
        )

    def compute_ground_height(self, points_N2: np.ndarray) -> np.ndarray:
        """0.3 m below the lowest of the nearest street points."""
        return self._street_points[self._street_kd_tree.query(points_N2, k=8)[1], 2].min(axis=-1) - 0.3

    def compute_street_distances(self, points_N2: np.ndarray) -> np.ndarray:
        return np.asarray(self._street_kd_tree.query(points_N2)[0])

    def _build_terrain(self) -> Mesh:
        xs, ys = (
            np.arange(low, high + 8, 8.0)
            for low, high in zip(self.occupancy.min_corner, self.occupancy.max_corner, strict=True)
        )
        grid_KM2 = np.stack(np.meshgrid(xs, ys), axis=-1)
        return make_grid_mesh(np.dstack([grid_KM2, self.compute_ground_height(grid_KM2)]))


def compute_model_size(model: MeshModel) -> np.ndarray:
    """Length, width and height."""
    return np.ptp(np.concatenate([mesh.bounds_23 for _, mesh in model]), axis=0)


@cache
def get_model_variant(factory: ModelFactory, variant_index: int) -> MeshModel:
    seed_purpose = factory.__name__.removeprefix("make_")
    return factory(make_rng(seed_purpose, variant_index))
