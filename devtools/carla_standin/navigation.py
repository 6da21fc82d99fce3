"""Builds the navigation mesh on which the client moves walkers: one flat tile in Detour's binary format."""

import struct

import shapely

# CARLA's area id and polygon flag.
_SIDEWALK, _CROSSWALK = (1, 2), (2, 4)
_MAX_POLYGONS = 1 << 16
_BOUNDARY_EDGE_FLAGS = 0b010101
_LINK_BYTES = 12


def build_navigation_mesh(sidewalks, crossings):
    """Both arguments are Shapely areas in CARLA's x and y, which are Detour's x and z."""
    triangles, kinds = [], []
    # Noding the two outlines together gives adjacent faces the same vertices.
    for face in shapely.polygonize([shapely.union_all([sidewalks.boundary, crossings.boundary])]).geoms:
        point = face.representative_point()
        if kind := _SIDEWALK if sidewalks.contains(point) else _CROSSWALK if crossings.contains(point) else None:
            for triangle in shapely.constrained_delaunay_triangles(face).geoms:
                triangles.append(shapely.orient_polygons(triangle, exterior_cw=True).exterior.coords[:3])
                kinds.append(kind)
    vertices = sorted({vertex for triangle in triangles for vertex in triangle})
    vertex_indices = {vertex: index for index, vertex in enumerate(vertices)}
    edge_owners = {edge: index for index, triangle in enumerate(triangles) for edge in _list_edges(triangle)}

    count, (min_x, min_y, max_x, max_y) = len(triangles), shapely.total_bounds([sidewalks, crossings])
    tile = [
        struct.pack("<4s5i9i", b"VAND", 7, 0, 0, 0, 0, count, len(vertices), 3 * count, count, 0, count, 0, 0, count),
        struct.pack("<10f", 1.8, 0.3, 0.3, min_x, -1, min_y, max_x, 1, max_y, 1),
        *(struct.pack("<3f", x, 0, y) for x, y in vertices),
    ]
    for triangle, (area_id, flag) in zip(triangles, kinds, strict=True):
        neighbours = [edge_owners.get(edge[::-1], -1) + 1 for edge in _list_edges(triangle)]
        tile.append(struct.pack("<4x3H6x3H6xHBB", *map(vertex_indices.get, triangle), *neighbours, flag, 3, area_id))
    tile.append(bytes(3 * count * _LINK_BYTES))
    tile += [struct.pack("<IIBB2x", 0, index, 0, 1) for index in range(count)]  # One detail triangle per polygon.
    tile.append(bytes([0, 1, 2, _BOUNDARY_EDGE_FLAGS]) * count)
    data = b"".join(tile)
    header = struct.pack(
        "<4s2i5f2i", b"TESM", 1, 1, min_x, -1, min_y, max_x - min_x + 1, max_y - min_y + 1, 1, _MAX_POLYGONS
    )
    return header + struct.pack("<Ii", _MAX_POLYGONS, len(data)) + data


def _list_edges(triangle):
    return list(zip(triangle, triangle[1:] + triangle[:1], strict=True))
