import shutil

import numpy as np
import pytest
from PIL import Image

from scenemill.core.label_sets import load_label_set
from scenemill.datasets import open_dataset, open_images, scan_dataset
from scenemill.errors import InputError
from tests.fakes import write_pairs


def find_present_classes(dataset):
    frequencies_C = scan_dataset(dataset).compute_class_frequencies(dataset.labels)
    return {name for name, frequency in zip(dataset.labels.names, frequencies_C, strict=True) if frequency}


def test_camvid_is_detected_and_os_metadata_files_are_skipped(camvid):
    for name in (".DS_Store", "._image.png", "Thumbs.db"):
        (camvid / "val" / name).write_bytes(b"metadata")
    dataset = open_dataset(f"{camvid}@val", "train")
    assert (len(dataset), dataset.title) == (6, "camvid:camvid@val")
    assert find_present_classes(dataset) == {"sky", "building", "road", "tree", "car"}


@pytest.mark.parametrize(("id_kind", "values"), [("labelIds", [0, 7, 9, 26]), ("labelTrainIds", [255, 0, 13])])
def test_cityscapes_is_read_from_label_ids_or_train_ids(tmp_path, id_kind, values):
    suffixes = "_leftImg8bit", f"_gtFine_{id_kind}"
    write_pairs(tmp_path / "leftImg8bit/val/ulm", tmp_path / "gtFine/val/ulm", 2, 0, values, suffixes=suffixes)
    assert find_present_classes(open_dataset(str(tmp_path), "val")) == {"road", "car"}


def test_bdd100k_is_detected(tmp_path):
    write_pairs(tmp_path / "images/10k/train", tmp_path / "labels/sem_seg/masks/train", 2, 0, [255, 10, 15])
    assert find_present_classes(open_dataset(str(tmp_path), "train")) == {"sky", "bus"}


def test_generic_format_takes_label_set_from_file_or_argument(tmp_path):
    root = tmp_path / "mes données"
    write_pairs(root / "images", root / "masks", 2, 0, [0, 1, 8])
    with pytest.raises(InputError, match="needs a label set"):
        open_dataset(str(root), "train")
    expected = {"drivable", "traffic cone"}
    assert find_present_classes(open_dataset(str(root), "train", load_label_set("examples/labels.yaml"))) == expected
    shutil.copy("examples/labels.yaml", root)
    assert find_present_classes(open_dataset(f"folder:{root}", "train")) == expected


def test_exif_orientation_is_applied(camvid):
    dataset = open_dataset(str(camvid), "val")
    expected_HW3, _ = dataset.read_sample(0)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(expected_HW3)).save(dataset.pairs[0].image, exif=exif)
    assert (dataset.read_sample(0)[0] == expected_HW3).all()


def test_open_images_excludes_masks_and_other_splits(camvid, tmp_path):
    shutil.rmtree(camvid / "trainannot")
    assert len(open_images(str(camvid), "train")) == 6
    shutil.rmtree(camvid / "valannot")
    assert {pair.image.parent.name for pair in open_images(str(camvid), "train").pairs} == {"train"}

    root = tmp_path / "custom"
    write_pairs(root / "images", root / "masks", 2, 0, [0])
    assert len(open_images(str(root), "train")) == 2
    (root / "images").rename(root / "left camera")
    assert {pair.image.parent.name for pair in open_images(str(root), "train").pairs} == {"left camera"}
    with pytest.raises(InputError, match="probably a mask"):
        scan_dataset(open_images(str(root / "masks"), "train"), require_labels=False)
