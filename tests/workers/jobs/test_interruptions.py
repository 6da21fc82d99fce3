"""A command that is interrupted at successive writes must produce the same files as an uninterrupted one."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.fakes import write_pairs, write_street_dataset
from tests.queue_helpers import QUICK_SCORE, TINY_GENERATION, add_test_graphs
from workers.jobs.local_executor import run_job
from workers.store.files import FileStorage

WRITE_FUNCTIONS = [
    (Path, "write_bytes"),
    (Path, "write_text"),
    (Path, "replace"),
    (FileStorage, "upload"),
    (os, "mkdir"),
]


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wrap_with_interrupt(function, write_counter, last_write_index):
    def call_then_interrupt(*args, **kwargs):
        result = function(*args, **kwargs)
        if next(write_counter) == last_write_index:
            raise KeyboardInterrupt
        return result

    return call_then_interrupt


def interrupt_until_complete(monkeypatch, run_command, stride=1):
    """Allows every attempt `stride` more writes than the previous one. Returns the number of interruptions."""
    for attempt in range(1000):
        write_counter = itertools.count()
        with monkeypatch.context() as patch:
            for owner, name in WRITE_FUNCTIONS:
                patch.setattr(owner, name, wrap_with_interrupt(getattr(owner, name), write_counter, attempt * stride))
            try:
                run_command()
            except KeyboardInterrupt:
                continue
            return attempt
    raise AssertionError("no attempt completed")


def run_interruptible(cli, *arguments):
    exit_code, _, stderr = cli(*arguments)
    if exit_code == 130:
        raise KeyboardInterrupt
    assert exit_code == 0, stderr


@pytest.mark.parametrize("export_format", ["cityscapes", "coco"])
def test_interrupted_recipe(tmp_path, monkeypatch, camvid, export_format):
    score = QUICK_SCORE | {"val": str(camvid)} if export_format == "coco" else None
    generation = TINY_GENERATION | {"format": export_format}
    recipe = {"collection": "town", "sample": {"count": 3}, "generate": generation, "score": score}
    add_test_graphs()
    run_job(recipe, tmp_path / "expected")
    monkeypatch.setenv("SCENEMILL_HOME", str(tmp_path / "home"))
    add_test_graphs()
    assert interrupt_until_complete(monkeypatch, lambda: run_job(recipe, tmp_path / "out"), 4 if score else 1) > 5
    assert read_files(tmp_path / "out") == read_files(tmp_path / "expected")


@pytest.mark.parametrize(
    "command",
    [
        "augment streets --add person=1 --count 1 --format shards",
        "datasets split drives",
        "evaluate drives/trainannot drives@train --ids train --baseline drives/trainannot",
        "graphs export town",
        "render two-cars.json --size 64x32",
        "style export camvid",
    ],
)
def test_interrupted_command_with_an_output_directory(cli, tmp_path, monkeypatch, batch, command):
    shutil.copy("examples/two-cars.json", tmp_path)
    monkeypatch.chdir(tmp_path)
    write_street_dataset(tmp_path / "streets", batch)
    for seed, drive in enumerate(("north", "south")):
        write_pairs(tmp_path / "drives/train", tmp_path / "drives/trainannot", 2, seed, [0, 1, 3], prefix=drive)
    add_test_graphs(2)
    cli.run_json(*command.split(), "--out", "expected")
    monkeypatch.setenv("SCENEMILL_HOME", str(tmp_path / "home"))
    add_test_graphs(2)
    assert interrupt_until_complete(monkeypatch, lambda: run_interruptible(cli, *command.split(), "--out", "out")) > 2
    assert read_files(tmp_path / "out") == read_files(tmp_path / "expected")


@pytest.mark.parametrize(
    ("command", "generate_options"),
    [
        ("style train custom --labelled camvid --steps 1 --width 256", "--style custom"),
        ("layout train town --name custom --steps 1", "--layout predicted --layout-model custom"),
    ],
)
def test_interrupted_training(cli, tmp_path, monkeypatch, camvid, command, generate_options):
    monkeypatch.chdir(tmp_path)
    add_test_graphs(2)
    assert interrupt_until_complete(monkeypatch, lambda: run_interruptible(cli, *command.split()), 8) > 1
    result = cli.run_json("generate", "town", *generate_options.split(), "--size", "64x32", "--out", "out")
    assert result["batch"]["count"] == 2
