"""A small OpenDRIVE map: a figure of eight, whose two loops meet in a four-way junction, with six crossings."""

import itertools
import math

from devtools.carla_standin.scene import format_lane

_JUNCTION_RADIUS = 8.0
_LOOP_RADIUS = 36.0
# Road id, its end at the junction, and the heading away from the junction.
_ARMS = [(1, "start", 0), (1, "end", math.pi / 2), (2, "start", math.pi), (2, "end", 1.5 * math.pi)]


def _format_geometry(start, x, y, heading, length, curvature=0):
    shape = f'<arc curvature="{curvature}"/>' if curvature else "<line/>"
    return f'<geometry s="{start}" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}</geometry>'


def _format_road(road_id, junction_id, length, links, geometry, left_lanes, right_lanes, objects=""):
    return f"""<road name="road {road_id}" length="{length}" id="{road_id}" junction="{junction_id}">
<link>{links}</link><planView>{geometry}</planView><lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/>
<laneSection s="0"><left>{left_lanes}</left><center><lane id="0" type="none" level="false"/></center>
<right>{right_lanes}</right></laneSection></lanes><objects>{objects}</objects></road>"""


def _format_loop(road_id, sign):
    straight, arc = _LOOP_RADIUS - _JUNCTION_RADIUS, 1.5 * math.pi * _LOOP_RADIUS
    heading, length = math.pi * (sign < 0), 2 * straight + arc
    geometry = (
        _format_geometry(0, sign * _JUNCTION_RADIUS, 0, heading, straight)
        + _format_geometry(straight, sign * _LOOP_RADIUS, 0, heading, arc, 1 / _LOOP_RADIUS)
        + _format_geometry(straight + arc, 0, sign * _LOOP_RADIUS, heading - math.pi / 2, straight)
    )
    corners = [(-3.5, -1.5), (3.5, -1.5), (3.5, 1.5), (-3.5, 1.5), (-3.5, -1.5)]
    outline = "".join(f'<cornerLocal u="{u}" v="{v}" z="0"/>' for u, v in corners)
    crossings = "".join(
        f'<object id="{10 * road_id + index}" type="crosswalk" s="{distance}" t="0" zOffset="0" hdg="{math.pi / 2}">'
        f"<outline>{outline}</outline></object>"
        for index, distance in enumerate((4, length / 2, length - 4))
    )
    links = '<predecessor elementType="junction" elementId="100"/><successor elementType="junction" elementId="100"/>'
    left_lanes = format_lane(2, "sidewalk", 3) + format_lane(1, "driving", 3.5)
    right_lanes = format_lane(-1, "driving", 3.5) + format_lane(-2, "sidewalk", 3)
    return _format_road(road_id, -1, length, links, geometry, left_lanes, right_lanes, crossings)


def format_junction_map():
    roads, connections = [_format_loop(1, 1), _format_loop(2, -1)], []
    for road_id, (entry_arm, exit_arm) in enumerate(itertools.permutations(_ARMS, 2), start=10):
        (entry_id, entry_end, entry_heading), (exit_id, exit_end, exit_heading) = entry_arm, exit_arm
        turn = round(math.sin(exit_heading - entry_heading - math.pi))
        length = _JUNCTION_RADIUS * (math.pi / 2 if turn else 2)
        x, y = _JUNCTION_RADIUS * math.cos(entry_heading), _JUNCTION_RADIUS * math.sin(entry_heading)
        geometry = _format_geometry(0, x, y, entry_heading + math.pi, length, turn / _JUNCTION_RADIUS)
        links = (
            f'<predecessor elementType="road" elementId="{entry_id}" contactPoint="{entry_end}"/>'
            f'<successor elementType="road" elementId="{exit_id}" contactPoint="{exit_end}"/>'
        )
        entry_lane, exit_lane = (1 if entry_end == "start" else -1), (-1 if exit_end == "start" else 1)
        lane_links = f'<link><predecessor id="{entry_lane}"/><successor id="{exit_lane}"/></link>'
        roads.append(
            _format_road(road_id, 100, length, links, geometry, "", format_lane(-1, "driving", 3.5, lane_links))
        )
        connections.append(
            f'<connection id="{road_id}" incomingRoad="{entry_id}" connectingRoad="{road_id}" contactPoint="start">'
            f'<laneLink from="{entry_lane}" to="-1"/></connection>'
        )
    junction = f'<junction id="100" name="centre">{"".join(connections)}</junction>'
    return f'<OpenDRIVE><header revMajor="1" revMinor="4"/>{"".join(roads)}{junction}</OpenDRIVE>'
