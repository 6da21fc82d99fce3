"""Extracting an untrusted zip or tar archive. Only regular files are written, and only inside the destination."""

import errno
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from scenemill.errors import InputError
from scenemill.runtime.progress import get_progress_callback

MAX_ENTRY_COUNT = 1_000_000
MAX_EXPANSION_FACTOR = 50
MIN_EXTRACTED_LIMIT = 64 << 20
"""The number of bytes to which any archive may expand, however small it is."""
_MAX_TAR_HEADER_BYTES = 1 << 16
_MAX_PATH_DEPTH = 32
_TAR_HEADER_TYPES = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")
_ZIP_ENCRYPTED_FLAG = 0x1
_ZIP_UTF8_FLAG = 0x800
_FORMAT_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_NAME_ERRNOS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class _Entry:
    name: str
    size: int
    """Neither library returns more bytes than an entry declares."""
    open: Callable[[], Any] | None
    """None for a directory."""


class _BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It would read an extended header of any size into memory."""
        if self.type in _TAR_HEADER_TYPES and self.size > _MAX_TAR_HEADER_BYTES:
            raise ValueError(f"a header has {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def extract_archive(archive_path: Path, destination: Path, max_byte_count: int) -> None:
    """Raises InputError before it writes an entry that would exceed `max_byte_count` or the expansion limit."""
    byte_limit = min(max_byte_count, max(MIN_EXTRACTED_LIMIT, MAX_EXPANSION_FACTOR * archive_path.stat().st_size))
    byte_count = 0
    try:
        with archive_path.open("rb") as file:
            is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(file)
            file.seek(0)
            for entry_count, entry in enumerate(_iter_zip_entries(file) if is_zip else _iter_tar_entries(file), 1):
                get_progress_callback().check_interrupt()
                byte_count += max(0, entry.size)
                if byte_count > byte_limit or entry_count > MAX_ENTRY_COUNT:
                    raise InputError(
                        f"the archive expands past the limit of {byte_limit} bytes or {MAX_ENTRY_COUNT} entries; "
                        "pack fewer files, or pack them without compression"
                    )
                _write_entry(entry, destination)
    except (*_FORMAT_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The gzip and bzip2 decoders raise OSError without an errno.
            raise
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"the upload is not an intact zip or tar archive ({cause:.200}); pack it again") from None


def _write_entry(entry: _Entry, destination: Path) -> None:
    path = PureWindowsPath(entry.name)  # Splits at both kinds of slash, and recognizes drives.
    if path.anchor or ".." in path.parts or len(path.parts) > _MAX_PATH_DEPTH:
        raise InputError(f"archive entry {entry.name!r:.200} is outside the archive or too deep; use relative paths")
    if not entry.open or "__MACOSX" in path.parts or path.name.startswith("._") or path.name == ".DS_Store":
        return
    target = destination.joinpath(*path.parts)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with entry.open() as source, target.open("wb") as target_file:
            shutil.copyfileobj(source, target_file)
    except OSError as error:
        if error.errno not in _NAME_ERRNOS:
            raise
        raise InputError(f"archive entry {entry.name!r:.200} cannot be written ({error.strerror}); rename it") from None


def _iter_zip_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = info.filename
            if not info.flag_bits & _ZIP_UTF8_FLAG:
                with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without declaring it.
                    name = name.encode("cp437").decode()
            if stat.S_ISLNK(info.external_attr >> 16):
                raise _make_link_error(name)
            # zipfile does not bound the memory of its other decompressors.
            is_supported = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if info.flag_bits & _ZIP_ENCRYPTED_FLAG or not is_supported:
                raise InputError(f"archive entry {name!r:.200} is encrypted or not deflated; use a plain zip or a tar")
            yield _Entry(name, info.file_size, None if name.endswith(("/", "\\")) else partial(archive.open, info))


def _iter_tar_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with tarfile.open(fileobj=file, tarinfo=_BoundedTarInfo) as archive:
        for member in archive:
            if not (member.isfile() or member.isdir()):
                raise _make_link_error(member.name)
            yield _Entry(member.name, member.size, partial(archive.extractfile, member) if member.isfile() else None)


def _make_link_error(name: str) -> InputError:
    return InputError(
        f"archive entry {name!r:.200} is a link or a special file; pack with `tar --dereference --hard-dereference`"
    )
