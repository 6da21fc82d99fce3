import subprocess
import sys
import textwrap

import pytest

from devtools.servers import SCENEMILL_COMMAND
from tests.queue_helpers import add_test_graphs

USER_MODULES = "training/engine", "store", "generator", "workers", "downstream", "migrations"


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def list_loaded_packages(statement):
    modules = run_python("-c", f"{statement}; import sys; print(*sys.modules)").split()
    return {name.partition(".")[0] for name in modules}


@pytest.fixture(scope="module")
def wheel_site(tmp_path_factory):
    """A directory into which only the built wheel is installed."""
    root = tmp_path_factory.mktemp("wheel")
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", root / "dist")
    install = "-m", "uv", "pip", "install", "--python", sys.executable, "--no-deps", "--no-index", "--no-cache"
    run_python(*install, "--target", root / "site", *(root / "dist").iterdir())
    return root / "site"


def run_against_wheel(wheel_site, script, *arguments):
    # Without site's .pth files, nothing can come from an editable install of the checkout.
    libraries = [str(wheel_site), *(path for path in sys.path if path.endswith("site-packages"))]
    launcher = f"import sys, runpy; sys.path += {libraries}; runpy.run_path({str(script)!r}, run_name='__main__')"
    return run_python("-S", "-c", launcher, *arguments)


def test_importing_scenemill_loads_no_other_package():
    assert not list_loaded_packages("import scenemill") & {"torch", "numpy", "workers", "generator"}


def test_jobs_load_torch_and_open3d_only_when_they_need_them():
    statement = (
        "import frontend.cli, workers.services.local_jobs, workers.services.evaluation, workers.jobs.style.training; "
        "from workers.jobs.registry import list_config_classes; list_config_classes()"
    )
    assert not list_loaded_packages(statement) & {"torch", "open3d"}


def test_rendering_loads_no_library_that_only_training_needs(tmp_path):
    arguments = ["render", "examples/two-cars.json", "--size", "64x32", "--out", str(tmp_path / "out")]
    packages = list_loaded_packages(f"import frontend.cli; assert frontend.cli.main({arguments}) == 0")
    assert "torch" in packages
    assert not packages & {"scipy", "sympy", "timm", "torchvision", "transformers"}


def test_generation_and_training_do_not_need_open3d():
    assert "open3d" not in list_loaded_packages(
        "import generator.samples, generator.style.training, downstream.scoring"
    )


def test_a_command_that_imports_all_of_torch_exits_quietly(capfd):
    add_test_graphs(1)
    run_python(*SCENEMILL_COMMAND[1:], "layout", "train", "town", "--name", "ours", "--steps", "1")
    assert "leaked" not in capfd.readouterr().err


def test_the_wheel_runs_a_job_outside_the_checkout(wheel_site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    score = "{preset: quick, steps: 1, minibatch: 2, model: fpn-14, realism: 0}"
    (tmp_path / "job.yaml").write_text(f"capture: {{count: 2}}\nscore: {score}")
    run_against_wheel(wheel_site, wheel_site / "bin/scenemill", "run", "job.yaml", "--out", "out")
    assert {"manifest.json", "report.html", "contact-sheet.jpg"} <= {path.name for path in (tmp_path / "out").iterdir()}


def test_the_wheel_works_beside_a_users_modules_of_the_same_names(wheel_site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "training").mkdir()
    for name in USER_MODULES:
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'")
    script = """
        import generator, store, training.engine
        import scenemill

        result = scenemill.run({"capture": {"count": 2}, "generate": {"size": "64x32"}}, out="batch")
        rendered = scenemill.render({"nodes": [{"id": "a", "class": "car"}]}, size="64x32")
        import downstream, migrations, workers
        modules = training.engine, store, generator, workers, downstream, migrations
        print(result["batch"]["count"], rendered.image.shape, {module.OWNER for module in modules})
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    assert run_against_wheel(wheel_site, "script.py") == "2 (32, 64, 3) {'user'}\n"
    assert (tmp_path / "batch/manifest.json").exists()
    assert not {"store", "training", "migrations"} & {path.name for path in wheel_site.iterdir()}
