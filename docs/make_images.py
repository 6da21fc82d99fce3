"""Makes the manual's images from scenemill's output: `python -m docs.make_images`.

The recording formats are shown with frames from `streets` and the stand-in, written in each format and read back.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.runs import DATA_DIRECTORY
from benchmarks.trials import train_full_style
from devtools.carla_standin.control import start_stand_in
from devtools.layout_metrics import remove_objects
from generator.samples import SampleGenerator
from generator.style.style import BUNDLED_DIRECTORY, Style
from graphgen.graphs import build_scene_graph
from scenemill import edits
from scenemill.batches.manifest import GeneratorOptions
from scenemill.config.recipe import CaptureConfig
from scenemill.core.frame import Frame
from scenemill.core.graph import SceneGraph
from scenemill.core.graph_drawing import draw_graph
from scenemill.core.images import decode_image
from scenemill.core.label_sets import CAMVID11, CITYSCAPES19
from scenemill.core.size import DEFAULT_SIZE
from scenemill.core.source_classes import CITYSCAPES, SOURCE_CLASSES
from scenemill.graph_files import read_graph
from scenemill.training.device import select_device
from sim_bridge.carla_tags import OLD_TAGS
from sim_bridge.recordings.viper import VIPER_IDS
from sim_bridge.registry import open_source
from sim_bridge.source import SourceConfig
from tests.fakes import save_image
from workers.context import JobContext
from workers.model_registry import LAYOUT_MODELS, STYLES

HEADLINE_FRAME = 103
DOCS_DIRECTORY = Path(__file__).parent
FONT = ImageFont.load_default(15)
GENERATOR = SampleGenerator(
    Style.load(BUNDLED_DIRECTORY / "camvid"), GeneratorOptions(), select_device(), LAYOUT_MODELS.load_bundled("streets")
)


def read_frames(source: str, indices: list[int], seed: int = 0, **options: object) -> list[Frame]:
    with tempfile.TemporaryDirectory() as work_directory:
        opened = open_source(
            SourceConfig(CaptureConfig(source=source, size=DEFAULT_SIZE, **options), seed, None, Path(work_directory))
        )
        return [frame for index in indices for frame in opened.iter_frames(range(index, index + 1))]


def draw_at_default_size(graph: SceneGraph) -> Image.Image:
    return draw_graph(graph, DEFAULT_SIZE.width)


def generate_mask_and_image(graph: SceneGraph, seed: int) -> list[Image.Image]:
    (sample,) = GENERATOR.generate_samples("docs", [(0, graph.pack())], DEFAULT_SIZE, seed)
    return [Image.fromarray(CAMVID11.palette[decode_image(sample.labels)]), Image.fromarray(decode_image(sample.image))]


def write_sheet(name: str, rows: dict[str, list[Image.Image]], scale: float) -> None:
    (width, height), heading = (round(side * scale) + 4 for side in DEFAULT_SIZE), 24 * any(rows)
    sheet = Image.new("RGB", (width * max(map(len, rows.values())) - 4, (height + heading) * len(rows) - 4), "white")
    for row, (title, tiles) in enumerate(rows.items()):
        ImageDraw.Draw(sheet).text((2, row * (height + heading) + 4), title, "black", FONT)
        for column, tile in enumerate(tiles):
            sheet.paste(tile.resize((width - 4, height - 4)), (column * width, row * (height + heading) + heading))
    sheet.save(DOCS_DIRECTORY / "images" / name, quality=85)


def write_recordings(root: Path, index: int, frame: Frame) -> None:
    """Write a frame in every recording format."""
    classes, ids, none = frame.semantic_HW, frame.instance_HW, np.zeros_like(frame.semantic_HW)

    def encode_classes(values: dict[str, int]) -> np.ndarray:
        return np.array([values.get(name, 0) for name in SOURCE_CLASSES], np.uint8)[classes]

    low, high = ids.astype(np.uint8), (ids >> 8).astype(np.uint8)
    old = {name: tag for tag, name in enumerate(OLD_TAGS.class_names, 1)} | dict.fromkeys(list(CITYSCAPES)[12:], 10)
    viper, label_ids = (
        encode_classes({name: values[0] for name, values in VIPER_IDS.items()}),
        encode_classes({name: item.label_id for name, item in CITYSCAPES.items()}),
    )
    for path, pixels in {
        f"carla-dump/instance/{index}.png": np.dstack([classes + 1, low, high]),
        f"shift/semseg/video/{index}_semseg.png": np.dstack([encode_classes(old), none, none]),
        f"synscapes/img/class/{index}.png": label_ids,
        f"synscapes/img/instance/{index}.png": np.dstack([low, high, none]),
        f"viper/cls/{index}.png": viper,
        f"viper/inst/{index}.png": np.dstack([viper, high, low]),
        f"cityscapes/gtFine/train/a/{index}_gtFine_labelIds.png": label_ids,
        f"cityscapes/leftImg8bit/train/a/{index}_leftImg8bit.png": CITYSCAPES19.palette[classes],
        f"kitti/image_2/{index}.png": none,
    }.items():
        save_image(root / path, pixels)
    kinds = {"car": "Car", "truck": "Truck", "person": "Pedestrian"}
    lines = [
        [kinds[node.class_name], 0, 0, 0, *node.box, *np.take(node.box3d.size, [1, 0, 2]), *node.box3d.center, 0]
        for node in build_scene_graph(frame).nodes
        if node.class_name in kinds
    ]
    (root / "kitti/label_2").mkdir(exist_ok=True)
    (root / f"kitti/label_2/{index}.txt").write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))


def generate_edited_scenes() -> dict[str, list[Image.Image]]:
    street = remove_objects(build_scene_graph(read_frames("streets", [3], seed=9002)[0]))
    street = GENERATOR.predict_layout(street, DEFAULT_SIZE, 0, 0)
    two = edits.add(edits.add(street, "car", (5, None), id="a"), "car", (10, None), id="b")
    ordered = GENERATOR.predict_layout(edits.relate(two, "a", "in front of", "b"), DEFAULT_SIZE, 0, 0)
    buildings = (node for node in street.nodes if node.class_name == "building")
    largest = max(buildings, key=lambda node: (decode_image(street.regions) == node.region).sum())
    example_graph = read_graph(DOCS_DIRECTORY.parent / "examples/two-cars.json")

    def generate_images(*graphs: SceneGraph) -> list[Image.Image]:
        return [generate_mask_and_image(graph, 1)[1] for graph in graphs]

    return {
        "A car added at depth 1, 3 and 5": generate_images(
            *(edits.add(street, "car", (7, None), depth) for depth in (1, 3, 5))
        ),
        "The street alone; the left car in front of the right one; then behind it": generate_images(
            street, ordered, edits.relate(ordered, "a", "behind", "b")
        ),
        "The largest building; changed to vegetation; the mask of that": [
            *generate_images(street),
            *generate_mask_and_image(edits.change(street, largest.id, "vegetation"), 1)[::-1],
        ],
        "examples/two-cars.json": [
            draw_at_default_size(GENERATOR.predict_layout(example_graph, DEFAULT_SIZE, 1, 0)),
            *generate_mask_and_image(example_graph, 1),
        ],
    }


def write_conditions_sheet() -> None:
    """By the network alone, since exemplars would put patches of CamVid into the manual."""
    style, graph = (
        STYLES.find_model(JobContext(), train_full_style()),
        build_scene_graph(read_frames("streets", [HEADLINE_FRAME])[0]),
    )
    rows = {}
    for name in style.card.conditions:
        generator = SampleGenerator(style, GeneratorOptions(conditions={name: 1}), select_device())
        samples = generator.generate_samples("docs", enumerate([graph.pack()] * 3), DEFAULT_SIZE, 0)
        rows[name] = [Image.fromarray(decode_image(sample.image)) for sample in samples]
    write_sheet("conditions.jpg", rows, 0.8)


def main() -> None:
    (DOCS_DIRECTORY / "images").mkdir(exist_ok=True)
    graph = build_scene_graph(read_frames("streets", [HEADLINE_FRAME])[0])
    write_sheet("graph-mask-image.jpg", {"": [draw_at_default_size(graph), *generate_mask_and_image(graph, 1)]}, 1)

    write_sheet("edits.jpg", generate_edited_scenes(), 0.8)
    write_conditions_sheet()

    with start_stand_in(spawn_points=30) as server:
        sources = {
            "streets": read_frames("streets", [1, 41]),
            "carla:// (the test stand-in)": read_frames(server.url, [0, 1]),
        }
    sources["opendrive (Town03)"] = read_frames(f"opendrive:{DATA_DIRECTORY}/opendrive/carla/Town03.xodr.gz", [2, 42])
    with tempfile.TemporaryDirectory() as directory:
        for offset, frame in enumerate(read_frames("streets", list(range(83, 83 + 12 * 20, 20)))):
            write_recordings(Path(directory), offset + 10, frame)
        for offset, kind in enumerate(("carla-dump", "shift", "synscapes", "viper", "cityscapes", "kitti")):
            options = {"carla_version": "0.9.15"} if kind == "carla-dump" else {}
            sources[kind] = read_frames(f"{kind}:{directory}/{kind}", [2 * offset, 2 * offset + 1], **options)
    rows = {}
    for title, source_frames in sources.items():
        graphs = list(map(build_scene_graph, source_frames))
        rows[title] = [tile for item in graphs for tile in generate_mask_and_image(item, len(item.nodes))]
    write_sheet("sources.jpg", rows, 0.6)


if __name__ == "__main__":
    main()
