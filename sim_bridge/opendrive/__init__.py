"""Road networks from OpenDRIVE files, read with CARLA's client and no server."""
