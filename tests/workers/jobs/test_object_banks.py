import pytest

from scenemill.core.label_sets import CAMVID11
from scenemill.datasets import open_dataset, scan_dataset
from tests import fakes
from workers.context import JobContext
from workers.jobs.object_banks import load_object_bank


@pytest.fixture
def dataset(tmp_path):
    """Image i shows a person at column 20 * (i + 1), except that the last shows nobody."""
    for index in range(5):
        mask_HW = fakes.make_road_mask(CAMVID11)
        if index < 4:
            fakes.draw_person(mask_HW, CAMVID11.get_class_index("person"), 20 * (index + 1), 160, 60)
        fakes.save_image(tmp_path / f"images/{index}.png", CAMVID11.palette[mask_HW])
        fakes.save_image(tmp_path / f"masks/{index}.png", mask_HW)
    return open_dataset(str(tmp_path), "train", CAMVID11)


@pytest.fixture
def examined_columns(monkeypatch):
    columns, confirm_candidate = [], fakes.confirm_candidate

    def record_candidate(image_HW3, candidate, device):
        columns.append(candidate.box[1].start)
        return confirm_candidate(image_HW3, candidate)

    monkeypatch.setattr(fakes, "confirm_candidate", record_candidate)
    return columns


def list_people(images):
    statistics = scan_dataset(images)
    bank = load_object_bank(JobContext("cpu"), images, statistics.digest, ["person"], lambda: statistics)
    return sorted((entry.image_index, entry.box[0]) for entry in bank.entries)


def test_the_detector_examines_each_image_once_whichever_dataset_contains_it(dataset, examined_columns):
    assert list_people(dataset.select_subset([1, 3])) == [(0, 40), (1, 80)]
    assert list_people(dataset) == [(0, 20), (1, 40), (2, 60), (3, 80)]
    assert sorted(examined_columns) == [20, 40, 60, 80]

    digest = scan_dataset(dataset).digest
    bank = load_object_bank(JobContext("cpu"), dataset, digest, ["person"], lambda: pytest.fail("scanned again"))
    assert bank.count_entries("person") == 4


@pytest.mark.parametrize("limit", ["MAX_ENTRIES_PER_CLASS", "MAX_CANDIDATES_PER_CLASS"])
def test_the_search_stops_at_its_limits(dataset, monkeypatch, limit):
    monkeypatch.setattr(f"workers.jobs.object_banks.{limit}", 2)
    assert len(list_people(dataset)) == 2
