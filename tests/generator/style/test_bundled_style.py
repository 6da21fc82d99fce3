import cv2
import numpy as np

from generator.backends.base import GenerationRequest, SampleSeed
from generator.backends.unet.generator import UNetGenerator
from generator.backends.unet.repetition import compute_texture_correlation
from generator.style.style import BUNDLED_DIRECTORY, Style
from scenemill.core.label_sets import CITYSCAPES19
from scenemill.core.layout import Layout
from scenemill.datasets import open_dataset, scan_dataset
from scenemill.training.device import select_device

CPU = select_device("cpu")


def test_bundled_style_was_trained_only_on_the_camvid_training_split(real_data):
    training_split = scan_dataset(open_dataset(str(real_data / "camvid"), "train"))
    style = Style.load(BUNDLED_DIRECTORY / "camvid")
    assert style.image_hashes == training_split.image_hashes
    assert "no commercial use" in style.card.licence


def test_bdd100k_style_has_19_classes_and_no_exemplars():
    style = Style.load(BUNDLED_DIRECTORY / "bdd100k")
    assert style.card.labels == CITYSCAPES19
    assert all(style.card.class_frequencies.values())
    assert style.card.conditions.keys() == {"day", "night"}
    assert not style.exemplars
    assert style.card.provenance.dataset.endswith("@train")


def test_camvid19_style_has_buses_and_saw_only_training_splits(real_data):
    style, initial_style = (Style.load(BUNDLED_DIRECTORY / name) for name in ("camvid19", "bdd100k"))
    camvid_hashes = scan_dataset(open_dataset(str(real_data / "camvid"), "train")).image_hashes
    assert set(style.image_hashes) == {*camvid_hashes, *initial_style.image_hashes}
    assert style.card.get_class_index("bus") == CITYSCAPES19.get_class_index("bus")
    assert "CC BY-NC" in style.card.licence and initial_style.card.licence in style.card.licence


def test_bdd100k_style_darkens_nights_and_draws_the_given_lane_paint():
    style = Style.load(BUNDLED_DIRECTORY / "bdd100k")
    regions = (np.arange(288) >= 144).repeat(512).reshape(288, 512).astype(np.uint16)
    markings = cv2.line(np.zeros(regions.shape, np.uint8), (250, 150), (150, 210), 1, 3) > 0
    classes = np.array([CITYSCAPES19.get_class_index(name) for name in ("sky", "road")], np.uint8)
    layout = Layout(regions, classes, markings_HW=markings)
    requests = [GenerationRequest(layout, SampleSeed(0, 0), condition_index) for condition_index in (0, 1)]
    day, night = UNetGenerator(style, CPU).generate_images(requests).to_images()
    assert night.image_HW3.mean() < 0.5 * day.image_HW3.mean()
    assert day.image_HW3[markings].mean() > day.image_HW3[np.roll(markings, 20, axis=1)].mean() + 10


def test_bdd100k_style_does_not_repeat_its_road_texture():
    style = Style.load(BUNDLED_DIRECTORY / "bdd100k")
    regions = (np.arange(128) >= 16).repeat(512).reshape(128, 512).astype(np.uint16)
    classes = np.array([CITYSCAPES19.get_class_index(name) for name in ("sky", "road")], np.uint8)
    layout = Layout(regions, classes, markings_HW=np.zeros(regions.shape, bool))
    requests = [GenerationRequest(layout, SampleSeed(0, index), 0, has_ego_vehicle=False) for index in range(6)]
    images = UNetGenerator(style, CPU).generate_images(requests).to_images()
    roads_B3HW = CPU.to_image_tensor(np.stack([image.image_HW3[40:] for image in images]))
    assert compute_texture_correlation(roads_B3HW) < 0.01


def test_bundled_weights_are_within_the_size_limit():
    assert 0 < sum(path.stat().st_size for path in BUNDLED_DIRECTORY.rglob("*.safetensors")) <= 20_000_000
