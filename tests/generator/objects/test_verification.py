import numpy as np
import pytest

from generator.objects.verification import Detection, FineClass, classify_candidate

PERSON = "person", 0.99, (0, 0, 20, 60)
RIDER = "person", 0.99, (0, 0, 20, 42)
BICYCLE = "bicycle", 0.95, (3, 28, 18, 60)
CAR = "car", 0.99, (0, 0, 70, 60)
VEHICLES = "car", "truck", "bus"


@pytest.mark.parametrize(
    ("width", "detections", "class_names", "expected"),
    [
        pytest.param(20, [PERSON], ["person"], FineClass("person"), id="person"),
        pytest.param(20, [], ["person"], None, id="nothing"),
        pytest.param(20, [("person", 0.6, (0, 0, 20, 60))], ["person"], None, id="weak"),
        pytest.param(20, [("person", 0.99, (0, 0, 20, 90))], ["person"], None, id="legs hidden"),
        pytest.param(40, [PERSON, ("person", 0.99, (20, 0, 40, 60))], ["person"], None, id="side by side"),
        pytest.param(20, [PERSON, ("person", 0.6, (11, 4, 20, 50))], ["person"], None, id="one behind another"),
        pytest.param(20, [PERSON, ("person", 0.6, (2, 4, 19, 35))], ["person"], FineClass("person"), id="torso"),
        pytest.param(20, [PERSON, ("person", 0.99, (25, 0, 45, 60))], ["person"], FineClass("person"), id="neighbour"),
        pytest.param(20, [PERSON, BICYCLE], ["person"], None, id="rider labelled as a person"),
        pytest.param(20, [RIDER, BICYCLE], ["rider", "bicycle"], FineClass("rider", "bicycle"), id="cyclist"),
        pytest.param(20, [PERSON], ["rider", "bicycle"], None, id="rider without a bike"),
        pytest.param(70, [CAR, ("person", 0.9, (20, 8, 30, 20))], VEHICLES, FineClass("car"), id="driver"),
        pytest.param(70, [("bus", 1, (0, 0, 70, 60)), CAR], VEHICLES, FineClass("bus"), id="bus labelled as a car"),
        pytest.param(70, [CAR], ["bus"], None, id="car labelled as a bus"),
        pytest.param(70, [CAR, ("car", 0.8, (48, 0, 70, 30))], VEHICLES, None, id="row of cars"),
        pytest.param(70, [("truck", 0.9, (0, 0, 70, 60)), ("car", 0.8, (0, 18, 70, 60))], VEHICLES, None, id="stacked"),
        pytest.param(20, [("car", 0.99, (0, 0, 20, 60))], VEHICLES, None, id="sliver of a car"),
    ],
)
def test_only_one_whole_object_is_classified(width, detections, class_names, expected):
    detections = [Detection(name, score, np.array(box, float)) for name, score, box in detections]
    assert classify_candidate(np.ones((60, width), bool), detections, class_names) == expected
