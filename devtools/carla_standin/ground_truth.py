"""Looks up what the stand-in rendered in a captured frame. `state` is from `StandIn.get_state`."""

import zlib

import numpy as np

from scenemill.core.source_classes import SOURCE_CLASSES


def get_truth(frame, state):
    return state["truth"][zlib.crc32((frame.semantic_HW + np.uint8(1)).tobytes())]


def find_staged_objects(frame, state, entry):
    """The rendered objects that have the entry's class and distance, and are at least half visible."""
    return [
        rendered
        for rendered in get_truth(frame, state)
        if SOURCE_CLASSES[rendered["tag"] - 1] == entry["class"]
        and entry["distance"][0] <= rendered["distance"] <= entry["distance"][1]
        and rendered["visible_fraction"] >= 0.5
    ]
