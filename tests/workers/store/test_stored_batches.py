from dataclasses import replace

import numpy as np

from scenemill.batches.exports import open_batch
from scenemill.datasets import scan_dataset
from tests.queue_helpers import add_test_graphs
from workers.context import JobContext
from workers.store.files import FileStorage
from workers.store.sample_index import clear_cache
from workers.store.stored_batches import open_stored_batch, scan_batch, store_statistics


def test_a_scanned_batch_is_read_only_where_it_is_used(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEMILL_STORAGE_URL", f"memory://{tmp_path.name}")
    add_test_graphs()
    options = "--size", "128x64", "--format", "shards", "--out", tmp_path / "out"
    batch_id = cli.run_json("generate", "town", *options)["batch"]["id"]
    files = JobContext().store.files
    store_statistics([open_stored_batch(files, batch_id)])
    clear_cache()
    tar_read_sizes = []
    read_bytes = FileStorage.read_bytes

    def record_read(storage, path, *span):
        data = read_bytes(storage, path, *span)
        tar_read_sizes.extend([len(data)] * path.endswith(".tar"))
        return data

    monkeypatch.setattr(FileStorage, "read_bytes", record_read)
    stored, exported = open_stored_batch(files, batch_id), open_batch(tmp_path / "out")
    statistics = replace(scan_batch(stored), images=exported.images)
    np.testing.assert_equal(vars(statistics), vars(scan_dataset(exported.images)))
    assert (stored.training_image_hashes, tar_read_sizes) == (exported.training_image_hashes, [])
    np.testing.assert_equal(stored.images.read_sample(5), exported.images.read_sample(5))
    (read_size,) = tar_read_sizes
    assert read_size < (tmp_path / "out/shard-00000.tar").stat().st_size / 7
    assert list(stored.images.iter_samples()) == list(exported.images.iter_samples())
