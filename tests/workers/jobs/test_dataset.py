"""Uploading a dataset archive."""

import io
import shutil
import stat
import tarfile
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from scenemill.client import Client
from scenemill.datasets import scan_dataset
from scenemill.errors import Conflict, InputError, JobError, TransientError
from tests.frontend.helpers import make_http_client
from tests.queue_helpers import make_runner
from tests.s3_storage import use_s3_storage
from workers.context import ServiceContext
from workers.jobs.dataset.archives import MIN_EXTRACTED_LIMIT, extract_archive
from workers.services.access import open_store
from workers.services.uploads import upload_dataset


def pack_directory(directory, archive_format="zip"):
    return Path(shutil.make_archive(directory.parent / "archive", archive_format, directory.parent, directory.name))


def wait_for_result(client, job):
    make_runner().drain_queues()
    return client.wait(job["id"])["result"]


def write_tar(path, name, content=b"", **attributes):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    for key, value in attributes.items():
        setattr(member, key, value)
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        archive.addfile(member, io.BytesIO(content))


def write_zip(path, name, content=b"", **attributes):
    info = zipfile.ZipInfo(name)
    info.compress_type = zipfile.ZIP_DEFLATED
    for key, value in attributes.items():
        setattr(info, key, value)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(info, content)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_upload_is_checked_and_registered_for_its_team(cli, camvid, home, monkeypatch, archive_format):
    expected_classes = cli.run_json("datasets", "check", f"{camvid}@val")["classes"]
    (camvid / "val/._photo.png").write_bytes(b"resource fork")
    monkeypatch.setattr("scenemill.queue_client.time.sleep", lambda _: make_runner().drain_queues())
    result = cli.run_json("datasets", "upload", "ours", pack_directory(camvid, archive_format))
    assert result["splits"] == {"train": 6, "val": 6}
    assert result["checks"]["val"]["classes"] == expected_classes
    assert len(ServiceContext(open_store()).open_dataset("ours@val", "train")) == 6
    assert cli.run_json("datasets", "list", "--team", "other")["datasets"] == []
    cli.run_json("datasets", "delete", "ours")
    assert [path for path in (home / "files").rglob("*") if path.is_file()] == []


@pytest.fixture(params=["directory", "s3"])
def storage(request, monkeypatch):
    with use_s3_storage(monkeypatch) if request.param == "s3" else nullcontext():
        yield


def test_interrupted_upload_resumes_after_its_last_chunk(storage, client, camvid, monkeypatch):
    monkeypatch.setattr("scenemill.queue_client.UPLOAD_CHUNK_BYTES", 50_000)
    archive = pack_directory(camvid)
    offsets = []

    def append_or_fail(upload_id, size, offset, chunk):
        offsets.append(offset)
        if len(offsets) == 3:
            raise TransientError("interrupted")
        return Client._append_chunk(client, upload_id, size, offset, chunk)

    monkeypatch.setattr(client, "_append_chunk", append_or_fail)
    with pytest.raises(TransientError):
        client.upload_dataset("ours", archive)
    assert wait_for_result(client, client.upload_dataset("ours", archive))["splits"] == {"train": 6, "val": 6}
    assert offsets[:4] == [0, 50_000, 100_000, 100_000]
    store = open_store()
    assert store.files.list_file_sizes("uploads") == {}
    assert scan_dataset(ServiceContext(store).open_dataset("ours", "val")).pixels_NC.any(axis=1).sum() == 6


def test_chunks_are_ordered_limited_and_private(cli, monkeypatch):
    monkeypatch.setenv("SCENEMILL_MAX_UPLOAD_BYTES", "10")
    owner, other_team = (make_http_client(cli.run_json("tokens", "create", team)["token"]) for team in "ab")

    def put_chunk(offset, content, size=10):
        response = owner.put(f"/v1/uploads/one?size={size}&offset={offset}", content=content)
        return response.json().get("received", response.status_code)

    assert "the limit is 10" in owner.put("/v1/uploads/one?size=11", content=b"a").json()["detail"]
    assert [put_chunk(0, b"abc"), put_chunk(0, b"abc"), put_chunk(2, b"cde")] == [3, 3, 5]
    assert [put_chunk(6, b"g"), put_chunk(5, b"f", size=9), put_chunk(5, b"fghijk")] == [409, 409, 422]
    assert put_chunk(5, bytes(17 << 20)) == 413
    assert other_team.get("/v1/uploads/one").status_code == 404
    response = owner.post("/v1/jobs", json={"kind": "dataset", "name": "ours", "upload": "one"})
    assert (response.status_code, "5 of 10 bytes" in response.text) == (422, True)


def test_rejected_dataset_is_not_registered_and_the_error_has_no_server_path(client, camvid, home):
    for mask in (camvid / "valannot").iterdir():
        mask.write_bytes(b"not an image")
    with pytest.raises(JobError, match="ours/valannot") as raised:
        wait_for_result(client, client.upload_dataset("ours", pack_directory(camvid)))
    assert str(home) not in str(raised.value)
    assert list(client.items("datasets")) == []


def test_unlabelled_images_can_be_uploaded_in_one_call(client, camvid):
    with pack_directory(camvid / "train").open("rb") as stream:
        job = upload_dataset(open_store(), "ours", stream, unlabelled=True)
    assert wait_for_result(client, job.model_dump())["checks"]["train"]["photos"] == 6


def test_team_cannot_delete_an_operators_dataset(cli, client, camvid):
    cli.run_json("datasets", "add", "real", camvid, "--in-place")
    with pytest.raises(Conflict, match="registered by an operator"):
        client.delete_dataset("real")


@pytest.mark.parametrize(
    ("write_archive", "name", "attributes", "expected_text"),
    [
        (write_zip, "../escaped", {}, "outside the archive"),
        (write_zip, "a\\..\\..\\escaped", {}, "outside the archive"),
        (write_tar, "{directory}/escaped", {}, "outside the archive"),
        (write_tar, "link", {"type": tarfile.SYMTYPE, "linkname": ".."}, "is a link"),
        (write_tar, "link", {"type": tarfile.LNKTYPE, "linkname": "../archive"}, "is a link"),
        (write_tar, "pipe", {"type": tarfile.FIFOTYPE}, "special file"),
        (write_zip, "link", {"external_attr": stat.S_IFLNK << 16}, "is a link"),
        (write_zip, "file", {"compress_type": zipfile.ZIP_BZIP2}, "not deflated"),
        (write_zip, "x" * 300, {}, "cannot be written"),
        (write_tar, "file", {"pax_headers": {"comment": "x" * 100_000}}, "a header has"),
    ],
    ids=range(10),
)
def test_unsafe_entries_are_rejected(tmp_path, write_archive, name, attributes, expected_text):
    write_archive(tmp_path / "archive", name.format(directory=tmp_path), **attributes)
    (tmp_path / "content").mkdir()
    with pytest.raises(InputError, match=expected_text):
        extract_archive(tmp_path / "archive", tmp_path / "content", 1 << 30)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["archive", "content"]


@pytest.mark.parametrize("write_archive", [write_zip, write_tar])
def test_decompression_bomb_is_rejected_before_it_is_written(tmp_path, write_archive):
    write_archive(tmp_path / "archive", "zeros", bytes(MIN_EXTRACTED_LIMIT + 1))
    with pytest.raises(InputError, match=f"limit of {MIN_EXTRACTED_LIMIT} bytes"):
        extract_archive(tmp_path / "archive", tmp_path / "content", 1 << 30)
    assert not (tmp_path / "content").exists()


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "xztar"])
def test_truncated_archive_is_rejected(camvid, tmp_path, archive_format):
    with pack_directory(camvid, archive_format).open("rb") as file:
        (tmp_path / "truncated").write_bytes(file.read(20_000))
    with pytest.raises(InputError, match="not an intact zip or tar archive"):
        extract_archive(tmp_path / "truncated", tmp_path / "content", 1 << 30)
