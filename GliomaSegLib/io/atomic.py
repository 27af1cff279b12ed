"""Writing a file whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from GliomaSegLib.errors import GliomaSegError

SCRATCH_PREFIX = ".gliomaseg-"
MIN_FREE_BYTES = 64 << 10


def check_free(path: Path, overwrite: bool) -> None:
    """Raise GliomaSegError, before any work, if the file `path` exists unasked or its directory cannot be written."""
    _check_replaceable(path, overwrite)
    check_output_directory(path.parent)


def check_output_directory(directory: Path, required_bytes: int = MIN_FREE_BYTES) -> None:
    """Raise GliomaSegError if `directory` is read-only or has under `required_bytes` free. It need not exist yet."""
    try:
        parent = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        # Permission bits do not show quotas, access control lists or read-only mounts; a real write does.
        with _create_scratch_directory(parent) as scratch_directory:
            (scratch_directory / "probe").write_bytes(bytes(4096))
        if shutil.disk_usage(parent).free < required_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError as error:
        raise _describe_write_error(f"to {directory.absolute()}", error) from error


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Asking to overwrite never reaches an input, nor a file in an input's DICOM folder."""
    if not path.is_file():
        return
    for each in inputs:
        if each.exists() and (
            path.samefile(each)
            or (
                each.is_dir()
                and path.suffix.lower() in ("", ".dcm", ".ima")
                and path.resolve().is_relative_to(each.resolve())
            )
        ):
            raise GliomaSegError(f"{path} is also an input; write somewhere else.")


@contextmanager
def writing(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` if the block succeeds."""
    path = Path(path)
    try:
        _check_replaceable(path, overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _create_scratch_directory(path.parent) as scratch_directory:
            temporary_path = scratch_directory / path.name
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        raise _describe_write_error(str(path), error) from error


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise GliomaSegError(f"{path} is a folder; give a file name.")
    if path.exists() and not overwrite:
        raise GliomaSegError(f"{path} already exists; choose another name, or ask to overwrite it (--overwrite).")


@contextmanager
def _create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory with `parent`'s permissions.

    `tempfile` would create it with mode 0o700, which on Windows is an access control list that the output keeps.
    """
    directory = parent / f"{SCRATCH_PREFIX}{os.urandom(6).hex()}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _describe_write_error(target: str, error: OSError) -> GliomaSegError:
    return GliomaSegError(f"Cannot write {target} ({error.strerror}); free some space or choose another folder.")
