from tests.queue_helpers import add_test_graphs


def test_processes_generate_the_batch_that_one_process_does(cli, tmp_path, monkeypatch):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("collection: town\nsample: {count: 5}\ngenerate: {size: 64x32, shard_samples: 2, format: shards}")
    contents = []
    for process_count in (1, 2):
        monkeypatch.setenv("SCENEMILL_HOME", str(tmp_path / f"home-{process_count}"))
        monkeypatch.setattr("workers.jobs.batch.handlers.choose_process_count", lambda *_, count=process_count: count)
        add_test_graphs()
        output_directory = tmp_path / f"out-{process_count}"
        cli.run_json("run", recipe, "--device", "cpu", "--out", output_directory)
        contents.append({path.name: path.read_bytes() for path in output_directory.glob("*.*") if path.is_file()})
        monkeypatch.delattr("workers.jobs.batch.pipeline.store_shard", raising=False)
    assert {"manifest.json", "shard-00002.tar"} <= contents[0].keys()
    assert contents[1] == contents[0]
