import pytest

from scenemill.core.class_files import read_label_file
from scenemill.core.label_sets import load_label_set
from scenemill.errors import InputError


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nvoid:0,0,0::\nRoad:1, 2, 3::\ntraffic_light:::\n"),
        ("label_colors.txt", "0 0 0 unlabeled\r\n1 2 3\troad\r\n1 2 3 traffic light\r\n"),
        ("labels.txt", "__ignore__\nvoid\nroad\n\ntraffic light"),
        ("ids.txt", "1: road\n2 traffic light\n0,void"),
        ("_classes.csv", "\ufeffPixel Value; Class\n1; road\n2; traffic light\n0; void"),
        ("class_dict.csv", "name,r,g,b\nVoid,0,0,0\nRoad,1,2,3\nTraffic light,4,5,6"),
    ],
)
def test_class_file_gives_names_ids_and_unlabelled_values(tmp_path, file_name, text):
    (tmp_path / file_name).write_bytes(text.encode())
    labels = load_label_set(tmp_path / file_name)
    assert [(entry.name, entry.id) for entry in labels.classes] == [("road", 1), ("traffic light", 2)]
    assert labels.ignore == (0, 255)


def test_faulty_line_is_not_taken_for_a_class_name(tmp_path):
    (tmp_path / "labelmap.txt").write_text("sky:0,0,9::\nroad:1,,3::\ncar:0,0,1::")
    with pytest.raises(InputError, match="'road:1,,3::' is not a class"):
        load_label_set(tmp_path / "labelmap.txt")


def test_csv_as_a_spreadsheet_saves_it_gives_the_same_classes(tmp_path):
    path = tmp_path / "_classes.csv"
    path.write_text("sep=;\nOur classes;\n;\nPixel Value;Class\n0.0;road\n3.0;Fußga\u0308nger\n;\n", encoding="utf-16")
    assert [(entry.name, entry.id) for entry in read_label_file(path).classes] == [("road", 0), ("fußgänger", 3)]
    path.write_text("Pixel Value,Class\n0,road\n1.5,car\n")
    with pytest.raises(InputError, match=r"line 3: '1\.5,car' is not a class"):
        read_label_file(path)
