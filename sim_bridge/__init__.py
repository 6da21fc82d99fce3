"""Frame sources: procedural towns, OpenDRIVE maps, live CARLA servers and recordings."""
