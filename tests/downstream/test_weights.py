import safetensors.torch

from tests.queue_helpers import QUICK_SCORE


def test_saved_segmenter_initializes_the_next_score(cli, batch, camvid, tmp_path):
    command = "score", batch, "--val", camvid, *(f"--set={key}={value}" for key, value in QUICK_SCORE.items())
    first_report = cli.run_json(*command, "--save", "--out", tmp_path / "first")
    saved = safetensors.torch.load_file(tmp_path / "first/segmenter.safetensors")
    shifted = {key.removeprefix("network."): tensor + 3 * key.endswith("bias") for key, tensor in saved.items()}
    weights_path = tmp_path / "shifted.safetensors"
    safetensors.torch.save_file(shifted, weights_path)

    second_report = cli.run_json(*command, "--weights", weights_path, "--save", "--out", tmp_path / "second")
    trained = safetensors.torch.load_file(tmp_path / "second/segmenter.safetensors")
    assert all((trained[key] - saved[key] - 3).abs().max() < 0.1 for key in saved if key.endswith("bias"))
    assert [report["protocol"]["learning_rate"] for report in (first_report, second_report)] == [0.004, 0.0004]
    assert second_report["protocol_id"] != first_report["protocol_id"]
    assert second_report["start"].startswith("shifted.safetensors")

    command = *command, "--out", tmp_path / "third"
    assert "matching --model" in cli.expect_input_error(*command, "--weights", weights_path, "--model", "drn-c-26")
    assert "safetensors" in cli.expect_input_error(*command, "--weights", batch / "manifest.json")
