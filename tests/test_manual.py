"""The manual's examples, run in order on synthetic data, with small counts and trainings of one step."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from frontend.cli.app import app
from graphgen.graphs import build_scene_graph
from scenemill.config.segmenter_training import PRESETS
from scenemill.core.label_sets import CAMVID11
from scenemill.core.schema import read_config_file
from scenemill.queue_client import QueueClient
from tests.fakes import make_flat_frame, write_pairs, write_street_dataset
from tests.queue_helpers import QUICK_SCORE, make_client, make_runner
from workers.jobs.registry import parse_job
from workers.services.graph_files import store_graph

PAGES = [Path(item).absolute() for item in ("README.md", "CONTRIBUTING.md", *sorted(Path("docs").glob("*.md")))]
NEEDS_SERVERS = re.compile(r"scenemill (serve|beat|worker|doctor|simulators)|carla://")
"""Such lines are only parsed. The tests of deployment and of CARLA run their commands."""


def find_code_blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def reduce_counts(text):
    return re.sub(r"""(--count |count"?: )\d+""", r"\g<1>4", text)


@pytest.fixture
def example_directory(tmp_path, monkeypatch, batch):
    """A working directory with every file and collection that the examples assume."""
    shutil.copytree("examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for file in Path("examples").glob("*.yaml"):
        file.write_text(reduce_counts(file.read_text()))
    Path("recipe.yaml").write_text("{collection: town, sample: {count: 2}}")
    Path("more.json").write_text(Path("examples/two-cars.json").read_text())

    streets, camvid = write_street_dataset(tmp_path / "streets", batch), Path("data/camvid")
    for kind, directory in (("images", camvid / "train"), ("masks", camvid / "trainannot")):
        directory.mkdir(parents=True)
        for index, file in enumerate(sorted((streets / kind).iterdir())):
            shutil.copy(file, directory / f"{('0001TP', '0016E5')[index % 2]}_{index}.png")
    for seed, split in enumerate(("val", "test")):
        write_pairs(camvid / split, camvid / f"{split}annot", 2, seed, range(11))
    shutil.copytree(camvid, "SegNet-Tutorial/CamVid")
    for name in ("ours", "our-camera"):
        for seed in (5, 6):
            write_pairs(Path("data", name, "images"), Path("data", name, "masks"), 2, seed, range(11))
        Path("data", name, "labels.yaml").write_text(CAMVID11.model_dump_json())
    directories = (Path("data/cityscapes", item, "val") for item in ("leftImg8bit", "gtFine"))
    write_pairs(*directories, 2, 0, [7, 8], suffixes=("_leftImg8bit", "_gtFine_labelIds"))
    for name in ("predictions", "earlier"):
        shutil.copytree("data/cityscapes/gtFine", name)

    for index, name in enumerate(("town", "town03", "streets", "my-camera") * 4):
        objects = ("car", 1, (0, 40, 30 + index, 70), 9.0), ("person", 2, (90, 40, 99, 70), 9.0)
        store_graph(build_scene_graph(make_flat_frame(*objects)), name)
    quick_settings = {key: value for key, value in QUICK_SCORE.items() if key != "preset"} | {"repeats": 2}
    for name in ("quick", "standard"):
        monkeypatch.setitem(PRESETS, name, quick_settings)
    monkeypatch.setattr("scenemill.training.loop.TrainingBudget.compute_progress", lambda _, state: state.step)
    wait = QueueClient.wait
    monkeypatch.setattr(QueueClient, "wait", lambda *arguments: (make_runner().drain_queues(), wait(*arguments))[1])


def parse_command(words):
    command, context = typer.main.get_command(app), None
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("scenemill", words, context)


@pytest.mark.parametrize(
    "page", [item for item in PAGES if find_code_blocks(item, "sh", "python")], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, example_directory, cli, batch):
    if page.name == "scoring.md":
        shutil.copytree(batch, "batch")
    for language, text in find_code_blocks(page, "sh", "python"):
        if language == "python":
            local = reduce_counts(text).replace("Client()", "make_client()")
            exec(local, {"make_client": make_client})
        for line in reduce_counts(text).splitlines() if language == "sh" else ():
            program, *words = shlex.split(line.removesuffix("&"), comments=True)
            words = [
                make_client().call("GET", "batches")["items"][0]["id"] if item == "BATCH" else item for item in words
            ]
            if program == "scenemill" and (NEEDS_SERVERS.search(line) or page.name == "operations.md"):
                parse_command(words)
            elif program == "scenemill":
                exit_code, _, error = cli(*words)
                assert exit_code == 0, f"{line}: {error}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_recipes_are_valid_and_its_links_lead_somewhere(page, tmp_path):
    for _, text in find_code_blocks(page, "yaml"):
        (tmp_path / "recipe.yaml").write_text(text)
        values = read_config_file(tmp_path / "recipe.yaml")
        parse_job(values if values.keys() & {"capture", "augment", "improve"} else values | {"capture": {}}, page)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", item).lower().replace(" ", "-") for item in titles]
