"""A stand-in for a CARLA server: it implements the wire protocol for the real client, and renders a street of boxes."""
