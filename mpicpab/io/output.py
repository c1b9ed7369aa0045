"""Outputs that are checked before the work starts, and that appear whole or not at all."""

import glob
import os
import socket
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from mpicpab.errors import Failure, InputError, reason
from mpicpab.io import PathLike


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that cannot be written, or whose file would be lost without the user's say."""
    path = Path(path)
    try:
        if path.exists():
            if not path.is_file():
                raise InputError(f"cannot write {path}: it is not a regular file")
            if any(os.path.exists(other) and path.samefile(other) for other in inputs):
                raise InputError(f"{path} is also an input; choose another output")
            if not overwrite:
                raise InputError(f"{path} exists; choose another output, or pass --overwrite to replace it")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A path to write, with the same ending, that takes the place of `path` once the block succeeds."""
    final = Path(path).resolve()
    remove_abandoned(final)
    partial = final.with_name(str(os.getpid()).join(_round_pid(final)))
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        os.replace(partial, final)
    except OSError as error:
        raise Failure(f"cannot write {path}: {reason(error)}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _round_pid(final: Path) -> tuple[str, str]:
    """The start and the end of a partial file's name, which fits in 255 bytes however long the final one."""
    return f".partial-{socket.gethostname()}-", f"-{zlib.crc32(os.fsencode(final.name)):x}-{final.name[-32:]}"


def remove_abandoned(path: PathLike) -> None:
    """Remove what killed writers of `path` on this host left behind."""
    final = Path(path).resolve()
    start, end = _round_pid(final)
    for partial in final.parent.glob(f"{glob.escape(start)}*{glob.escape(end)}"):
        with suppress(OSError, ValueError):
            try:
                os.kill(int(partial.name[len(start) : -len(end)]), 0)
            except ProcessLookupError:
                partial.unlink()


@contextmanager
def write_hdf5(path: PathLike, kind: str, version: int) -> Iterator[h5py.File]:
    """A new HDF5 file of ours, written atomically.

    It is built in memory, because HDF5 cannot close a file cleanly once the disk is full.
    """
    with h5py.File.in_memory(track_order=True) as file:
        file.attrs.update(format=f"mpicpab {kind}", format_version=version)
        yield file
        file.flush()
        image = file.id.get_file_image()
    with atomic(path) as partial:
        partial.write_bytes(image)


@contextmanager
def read_hdf5(path: PathLike, kind: str, version: int) -> Iterator[h5py.File]:
    """A file that `write_hdf5` wrote, in a format no newer than `version`."""
    try:
        with h5py.File(path, "r", locking=False) as file:  # locks fail on some cluster file systems
            if str(file.attrs.get("format")) != f"mpicpab {kind}":
                raise InputError(f"{path} is not an mpicpab {kind} file")
            if (found := file.attrs["format_version"]) > version:
                raise InputError(f"{path} has format version {found}; upgrade mpicpab to read it")
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"cannot read {path} as an mpicpab {kind} file: {reason(error)}") from None
