from operator import attrgetter

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from scenemill.config.class_mix import ClassMix
from scenemill.config.recipe import CaptureConfig
from scenemill.core.camera import CameraRanges
from scenemill.core.seeds import make_rng
from scenemill.core.size import Size
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES
from scenemill.errors import InputError
from sim_bridge.procedural.raycast import Raycaster, compute_ray_components
from sim_bridge.procedural.viewpoints import sample_viewpoint
from tests.sim_bridge.procedural.scenes import open_simulated_source, render_frames


def count_objects(frames, class_name):
    return sum(annotation.class_name == class_name for frame in frames for annotation in frame.objects.values())


def count_pixels(frames, class_names):
    class_indices = [SOURCE_CLASSES.index(name) for name in class_names]
    return sum(np.isin(frame.semantic_HW, class_indices).sum() for frame in frames)


@pytest.fixture(scope="module")
def frames():
    return render_frames(range(400))


def test_all_19_classes_occur(frames):
    class_names = {SOURCE_CLASSES[class_index] for frame in frames for class_index in np.unique(frame.semantic_HW)}
    assert class_names == set(CITYSCAPES)


def test_pixel_coordinates_do_not_predict_road_or_sidewalk(frames):
    rows_NW = np.stack([frame.semantic_HW[90] for frame in frames])
    for class_name in ("road", "sidewalk"):
        frequencies_W = (rows_NW == SOURCE_CLASSES.index(class_name)).mean(axis=0)
        assert (frequencies_W[[15, 240]] > 0.08).all()


def test_frame_depends_only_on_seed_and_index(frames):
    for index, frame in enumerate(render_frames(range(38, 42)), start=38):
        assert (frame.instance_HW == frames[index].instance_HW).all()
    (other_seed_frame,) = render_frames(range(17, 18), seed=1)
    assert (other_seed_frame.semantic_HW != frames[17].semantic_HW).mean() > 0.1


def test_processes_render_the_frames_that_one_process_does(frames, monkeypatch):
    monkeypatch.setattr("sim_bridge.procedural.source.CORE_COUNT", 2)
    monkeypatch.setattr("sim_bridge.procedural.source._MIN_TOWNS_PER_PROCESS", 1)
    instance_maps = open_simulated_source().map_frames(attrgetter("instance_HW"), range(38, 42))
    assert np.array_equal(list(instance_maps), [frame.instance_HW for frame in frames[38:42]])


@pytest.mark.parametrize("size", [Size(256, 128), Size(255, 127)])
def test_interpolated_pixels_match_their_own_rays(size):
    town = open_simulated_source()._build_town(0)
    raycaster = Raycaster(town)
    for index in range(3):
        viewpoint = sample_viewpoint(town, size, CameraRanges(), make_rng("viewpoint", index))
        frame = raycaster.render_frame(viewpoint)
        columns_W6, rows_H6 = compute_ray_components(viewpoint, np.arange(size.width), np.arange(size.height))
        labels_HW, depth_HW = raycaster._scene.cast_rays(rows_H6[:, None] + columns_W6)
        assert (frame.instance_HW == labels_HW >> 8).mean() > 0.99
        assert np.isclose(frame.depth_HW, depth_HW, rtol=0.02).mean() > 0.98


def test_object_pixels_lie_inside_their_3d_box(frames):
    object_count = 0
    for frame in frames[::20]:
        camera = frame.camera
        for instance_id, annotation in frame.objects.items():
            box = annotation.box3d
            rows, columns = np.nonzero(frame.instance_HW == instance_id)
            rays_P3 = np.stack(
                [(columns + 0.5 - camera.cx) / camera.fx, (rows + 0.5 - camera.cy) / camera.fy, np.ones(len(rows))], 1
            )
            points_P3 = rays_P3 * frame.depth_HW[rows, columns][:, None]
            local_points_P3 = Rotation.from_rotvec(box.rotation).inv().apply(points_P3 - box.center)
            assert (np.abs(local_points_P3) <= np.array(box.size) / 2 + 0.05).all()
            object_count += 1
    assert object_count > 100


def test_camera_ranges_are_applied():
    frames = render_frames(range(12), camera=CameraRanges(height=2.5, pitch=0, fov=90))
    assert {(frame.camera.fx, frame.camera.height) for frame in frames} == {(128, 2.5)}
    # The ray through the bottom row hits flat ground at depth = height * focal length / rows below the horizon.
    assert np.median([frame.depth_HW[-1, 128] for frame in frames]) == pytest.approx(2.5 * 128 / 63.5, rel=0.03)


def test_mix_increases_the_frequency_of_a_vehicle_class(frames):
    boosted_frames = render_frames(range(48), mix={"bus": 10})
    assert count_objects(boosted_frames, "bus") > 2 * count_objects(frames[:48], "bus") > 0


def test_mix_increases_the_frequency_of_signs(frames):
    class_names = "traffic light", "traffic sign"
    boosted_frames = render_frames(range(8), mix={"traffic sign": 5})
    assert count_pixels(boosted_frames, class_names) > 2 * count_pixels(frames[:8], class_names) > 0


def test_default_mix_has_the_keys_of_stored_capture_settings():
    assert ClassMix().model_dump().keys() == {"car", "truck", "bus", "train", "motorcycle", "bicycle", "person"}


def test_ground_has_no_holes_or_spurious_bridges(frames):
    bottom_rows_NHW = np.stack([frame.semantic_HW[-12:] for frame in frames])
    assert not np.isin(bottom_rows_NHW, [SOURCE_CLASSES.index(name) for name in ("sky", "bridge")]).any()


def test_markings_are_road_pixels_that_follow_the_lanes():
    frames = render_frames(range(10), roads="highway", camera=CameraRanges(height=2, pitch=0, fov=90, yaw=0))
    for frame in frames:
        assert (frame.semantic_HW[frame.markings_HW] == SOURCE_CLASSES.index("road")).all()
    lateral_offsets = []
    for frame in frames:
        rows, columns = np.nonzero(frame.markings_HW & (frame.depth_HW < 12))
        lateral_offsets += ((columns + 0.5 - 128) / 128 * frame.depth_HW[rows, columns]).tolist()
    # The camera is near the centre of a lane of about 3.6 m, so the nearest lines are half of that away.
    nearest_offsets = np.abs(lateral_offsets)[np.abs(lateral_offsets) < 3.6]
    assert len(nearest_offsets) > 300
    assert nearest_offsets.min() > 0.8
    assert np.median(nearest_offsets) == pytest.approx(1.8, abs=0.4)


def test_towns_have_markings(frames):
    coverages = [frame.markings_HW.mean() for frame in frames]
    assert 0.003 < np.median(coverages) < 0.03


def test_road_types_have_their_own_scenery():
    def get_class_names(roads):
        frames = [frame for start in (0, 40, 80) for frame in render_frames(range(start, start + 8), roads=roads)]
        class_names = {SOURCE_CLASSES[index] for frame in frames for index in np.unique(frame.semantic_HW)}
        assert class_names <= set(open_simulated_source(roads=roads).class_names)
        return class_names

    highway_classes = get_class_names("highway")
    assert {"bridge", "guard rail", "wall", "truck"} <= highway_classes
    assert not highway_classes & {"person", "bicycle", "sidewalk", "traffic light"}
    assert {"person", "sidewalk", "traffic light"} <= get_class_names("downtown=50%, arterial=50%")


def test_road_mix_sets_the_fraction_of_towns_and_the_settings():
    source = open_simulated_source(roads={"Highway": "10%", "town": 0.3})
    assert sum(source.select_road_type(index).is_highway for index in range(40)) == pytest.approx(10, abs=1)
    assert source.settings["roads"] == {"town": 0.75, "highway": 0.25}
    default_settings = open_simulated_source().settings
    assert default_settings.keys() == {"source", "size", "seed", "camera", "mix"}
    assert open_simulated_source(roads="town").settings == default_settings
    with pytest.raises(InputError, match="did you mean 'highway'"):
        CaptureConfig.parse({"roads": "hihgway"}, "recipe")
