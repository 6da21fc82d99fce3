"""Frames from a running CARLA server. Every module except `source` runs in a subprocess, with the CARLA client."""
