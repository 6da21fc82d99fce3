"""S3 storage for a test, served by moto."""

from contextlib import contextmanager

import fsspec
from moto.server import ThreadedMotoServer


@contextmanager
def use_s3_storage(monkeypatch):
    """Stores this test's files in a bucket of an S3 server on loopback."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    _, port = server.get_host_and_port()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "x",
        "AWS_SECRET_ACCESS_KEY": "x",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "SCENEMILL_STORAGE_URL": f"s3://bucket-{port}/scenemill",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    filesystem_class = fsspec.get_filesystem_class("s3")
    filesystem_class.clear_instance_cache()  # A cached instance has an earlier server's address.
    filesystem_class(skip_instance_cache=True).mkdir(f"bucket-{port}")
    yield
    filesystem_class.clear_instance_cache()
    server.stop()
