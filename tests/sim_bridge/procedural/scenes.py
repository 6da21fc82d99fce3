"""Builders of simulated sources and of small OpenDRIVE maps."""

from scenemill.config.recipe import CaptureConfig
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig


def open_simulated_source(seed=0, **capture_options):
    return open_source(SourceConfig(CaptureConfig(**{"size": "256x128", **capture_options}), seed, None, None))


def render_frames(indices, seed=0, **capture_options):
    return list(open_simulated_source(seed, **capture_options).iter_frames(indices))


def make_lane(lane_id, lane_type, *records, tag="width"):
    """Each record has the start, the value and the slope of a linear piece."""
    pieces = "".join(f'<{tag} sOffset="{start}" a="{a}" b="{b}" c="0" d="0"/>' for start, a, b in records)
    return f'<lane id="{lane_id}" type="{lane_type}">{pieces}</lane>'


def make_map(lanes=None, origin=(0, 0), length=200, curvature=0.003, objects=""):
    """One curved road with two driving lanes and two sidewalks. `lanes` replaces some of them, by id."""
    lanes = {
        **{lane_id: make_lane(lane_id, "driving", (0, 3.5, 0)) for lane_id in (1, -1)},
        **{lane_id: make_lane(lane_id, "sidewalk", (0, 2, 0)) for lane_id in (2, -2)},
        **(lanes or {}),
    }
    geometry = f'<geometry s="0" x="{origin[0]}" y="{origin[1]}" hdg="0" length="{length}">'
    return (
        f'<OpenDRIVE><header/><road id="1" length="{length}" junction="-1">'
        f'<planView>{geometry}<arc curvature="{curvature}"/></geometry></planView><lanes><laneSection s="0">'
        f'<left>{lanes[2]}{lanes[1]}</left><center><lane id="0" type="none"/></center>'
        f"<right>{lanes[-1]}{lanes[-2]}</right></laneSection></lanes><objects>{objects}</objects></road></OpenDRIVE>"
    )
