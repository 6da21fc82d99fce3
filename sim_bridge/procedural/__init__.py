"""Procedural towns: objects are added to a road network and ray-cast. Axes: x east, y north, z up, in metres."""
