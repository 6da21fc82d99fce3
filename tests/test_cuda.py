"""What must hold on an NVIDIA GPU. None of it needs Open3D or PostgreSQL, which GPU images seldom have."""

import numpy as np
import pytest
import torch
from PIL import Image

from devtools import servers
from devtools.servers import SCENEMILL_COMMAND, Process
from generator.backends.unet.synthesizer import UNetSynthesizer
from generator.backends.unet.training import PairedTrainer
from scenemill.core.seeds import make_rng
from scenemill.training.cuda_graph import CapturedStep
from scenemill.training.loop import backward_and_step
from tests.generator.layout.test_training import create_layout_trainer
from tests.queue_helpers import QUICK_SCORE, add_test_graphs, make_client, make_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
ON_GPU = "--device", "cuda"


def read_pixels(directory, suffix):
    return np.stack([np.asarray(Image.open(file), int) for file in sorted(directory.rglob(f"*{suffix}.png"))])


def test_cuda_and_cpu_generate_the_same_batch(cli, tmp_path):
    add_test_graphs()
    for device in ("cpu", "cuda"):
        batch = cli.run_json("generate", "town", "--device", device, "--out", tmp_path / device)["batch"]
        assert batch["compute"].startswith(device)
    assert np.array_equal(read_pixels(tmp_path / "cpu", "labelIds"), read_pixels(tmp_path / "cuda", "labelIds"))
    assert (
        np.abs(read_pixels(tmp_path / "cpu", "leftImg8bit") - read_pixels(tmp_path / "cuda", "leftImg8bit")).mean() < 1
    )


def test_generation_continues_when_the_gpu_is_nearly_full(cli, tmp_path, monkeypatch):
    add_test_graphs(32)
    sizes, synthesize_images = [], UNetSynthesizer.synthesize_images
    monkeypatch.setattr(
        UNetSynthesizer,
        "synthesize_images",
        lambda self, inputs: sizes.append(len(inputs)) or synthesize_images(self, inputs),
    )
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 200e6
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.get_device_properties(0).total_memory)
    try:
        cli.run_json("generate", "town", *ON_GPU, "--out", tmp_path / "out")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sizes[0] == len(read_pixels(tmp_path / "out", "leftImg8bit")) == 32 > sizes[-1]


def test_a_large_batch_is_generated_in_several_processes(cli, tmp_path, monkeypatch):
    add_test_graphs()
    monkeypatch.setattr("workers.jobs.batch.processes._MIN_BATCH_PIXELS", 0)
    monkeypatch.delattr("workers.jobs.batch.pipeline.store_shard")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("collection: town\nsample: {count: 8}\ngenerate: {shard_samples: 4}")
    cli.run_json("run", recipe, *ON_GPU, "--out", tmp_path / "out")
    assert (read_pixels(tmp_path / "out", "leftImg8bit").std(axis=(1, 2, 3)) > 0).tolist() == [True] * 8


def test_a_style_resumes_on_a_gpu_and_then_generates_and_filters(cli, camvid, tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEMILL_CHECKPOINT_SECONDS", "0.001")
    steps, step = [], PairedTrainer.train_step

    def interrupt_third_step(self, minibatch, progress):
        steps.append(minibatch.step)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return step(self, minibatch, progress)

    monkeypatch.setattr(PairedTrainer, "train_step", interrupt_third_step)
    training = "style", "train", "ours", "--labelled", camvid, "--steps", 8, *ON_GPU
    assert cli(*training)[0] != 0
    cli.run_json(*training)
    assert steps == [0, 1, 2, 2, 3, 4, 5, 6, 7]
    add_test_graphs()
    batch = cli.run_json("generate", "town", "--style", "ours", "--check", *ON_GPU, "--out", tmp_path / "out")["batch"]
    assert batch["painters"].keys() == {"neural", "exemplars"}
    assert 0 <= batch["checking"]["agreement"] <= 1


def test_captured_step_trains_like_eager_calls_without_synchronising():
    def train_weights(wrap):
        torch.manual_seed(0)
        network = torch.nn.Linear(4, 1).cuda()
        optimizer = torch.optim.AdamW(network.parameters(), fused=True, capturable=True)

        def step(inputs):
            loss = network(inputs["features"]).square().mean()
            backward_and_step(inputs["learning_rate"], (optimizer, loss))
            return {"loss": loss.detach()}

        run_step = wrap(step)
        calls = [{"features": torch.randn(8, 4).cuda(), "learning_rate": torch.rand(()).cuda()} for _ in range(8)]
        losses = [run_step(inputs)["loss"] for inputs in calls[:4]]
        torch.cuda.set_sync_debug_mode("error")
        try:
            losses += [run_step(inputs)["loss"] for inputs in calls[4:]]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return torch.stack(losses), network.weight

    captured = train_weights(lambda step: CapturedStep(step, torch.device("cuda")))
    torch.testing.assert_close(captured, train_weights(lambda step: step))


def test_a_layout_step_does_not_synchronise():
    trainer = create_layout_trainer("cuda")
    trainer.train_step(trainer.sample_minibatch(0, make_rng("minibatch", 0)), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.train_step(trainer.sample_minibatch(1, make_rng("minibatch", 1)), 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())


def test_the_papers_models_train_on_a_gpu(cli, camvid, tmp_path):
    cli.run_json("capture", camvid, "--collection", "real")
    unpaired = "--unlabelled", camvid, "--labels", "camvid11", "--layouts", "real", "--method", "paper"
    cli.run_json("style", "train", "ours", *unpaired, "--steps", 2, *ON_GPU)
    cli.run_json("layout", "train", "real", "--name", "ours", "--steps", 2, *ON_GPU)
    options = "--style", "ours", "--layout", "predicted", "--layout-model", "ours"
    cli.run_json("generate", "real", *options, *ON_GPU, "--out", tmp_path / "out")
    assert read_pixels(tmp_path / "out", "leftImg8bit").std(axis=(1, 2)).min() > 0


def test_a_celery_worker_generates_and_scores_on_its_gpu(cli, camvid, monkeypatch):
    port = servers.find_free_port()
    monkeypatch.setenv("SCENEMILL_BROKER_URL", f"redis://127.0.0.1:{port}/0")
    cli.run_json("datasets", "add", "photos", camvid)
    add_test_graphs()
    with servers.start_redis(port), Process(*SCENEMILL_COMMAND, "worker", "--device", "cuda:0"):
        client = make_client()
        job = client.submit(make_recipe(score=QUICK_SCORE | {"val": "photos", "train": "photos", "steps": 40}))
        result = client.wait(job["id"], 180)["result"]
        score = client.call("GET", "scores", result["score"]["id"])
    assert result["batch"]["compute"].startswith("cuda")
    assert score["compute"].startswith("cuda")
    assert score["arms"]["real"]["repeats"][0] > 30
