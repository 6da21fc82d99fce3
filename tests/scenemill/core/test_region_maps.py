import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenemill.core.frame import Frame
from scenemill.core.layout import Layout
from scenemill.core.region_maps import RegionRuns, resize_regions
from scenemill.core.size import Size


def draw_disk(scale):
    rows, columns = (np.indices((64 * scale, 64 * scale)) + 0.5) / scale
    return (np.hypot(rows - 31.3, columns - 32.4) < 21).astype(np.uint8)


def enlarge_layout(mask_HW, size):
    return Layout(mask_HW.astype(np.uint16), np.arange(2, dtype=np.uint8)).fit_to_size(size).mask_HW


def enlarge_frame(mask_HW, size):
    frame = Frame(Size.from_array(mask_HW), mask_HW, mask_HW.astype(np.int32) * 70_000).fit_to_size(size)
    assert np.array_equal(frame.instance_HW, frame.semantic_HW.astype(int) * 70_000)
    return frame.semantic_HW


@pytest.mark.parametrize("enlarge_mask", [enlarge_layout, enlarge_frame])
def test_enlarged_outline_is_closer_to_the_true_shape_than_replicated_pixels(enlarge_mask):
    expected_HW = draw_disk(8)
    replicated_error_count = (draw_disk(1).repeat(8, 0).repeat(8, 1) != expected_HW).sum()
    assert (enlarge_mask(draw_disk(1), Size(512, 512)) != expected_HW).sum() < 0.6 * replicated_error_count


def test_enlargement_preserves_the_width_of_a_one_pixel_pole():
    regions_HW = np.zeros((32, 32), np.uint16)
    regions_HW[4:28, 10] = 1
    assert np.flatnonzero(resize_regions(regions_HW, Size(128, 128))[64]).tolist() == [40, 41, 42, 43]


@given(st.integers(0, 999))
def test_runs_measure_and_map_every_region(seed):
    regions_HW = np.random.default_rng(seed).integers(6, size=(3, 4), dtype=np.uint16).repeat(5, 0).repeat(3, 1)
    runs = RegionRuns(regions_HW, 8)
    assert runs.areas_R.tolist() == np.bincount(regions_HW.ravel(), minlength=8).tolist()
    assert np.array_equal(runs.map_regions(np.arange(8) * 2), regions_HW * 2)
    for region in np.unique(regions_HW):
        rows, columns = np.nonzero(regions_HW == region)
        assert runs.boxes_R4[region].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
