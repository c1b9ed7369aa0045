"""Arrays in .npy and HDF5 files, opened without being read."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpicpab.errors import InputError, reason
from mpicpab.io import PathLike

_ARRAY_PATH = re.compile(r"(.*\.npy)()|(.*\.(?:h5|hdf5|hdf))(?::(.*))?", re.IGNORECASE | re.DOTALL)


def is_array_file(path: PathLike) -> bool:
    return _ARRAY_PATH.fullmatch(os.fspath(path)) is not None


def split_dataset(path: PathLike) -> tuple[Path, str]:
    """`x.h5:name` as the file and the dataset's name, which is empty in any other path."""
    match = _ARRAY_PATH.fullmatch(os.fspath(path))
    return (Path(match[3]), match[4] or "") if match and match[3] else (Path(path), "")


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Report whatever a file format's library raises as a fault of the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from None


def dataset_names(path: PathLike) -> list[str]:
    """The datasets that `path` could mean: none for a .npy file, one for `x.h5:name`."""
    file, name = split_dataset(path)
    if name or file.suffix.lower() == ".npy":
        return [name] if name else []
    names: list[str] = []
    with reading(file), h5py.File(file, "r", locking=False) as group:
        group.visititems(lambda key, item: names.append(key) if isinstance(item, h5py.Dataset) else None)
    return names


@contextmanager
def open_array(path: PathLike) -> Iterator[Any]:
    """The numbers in `x.npy`, `x.h5:name` or the only dataset of `x.h5`; slicing reads them."""
    file, name = split_dataset(path)
    if file.suffix.lower() == ".npy":
        with reading(file):
            mapped = np.lib.format.open_memmap(file, mode="r")  # cannot unpickle
        yield _numeric(mapped, path)
        return
    with reading(file):
        group = h5py.File(file, "r", locking=False)
    with group:
        names = dataset_names(path)
        if len(names) != 1 or not isinstance(group.get(names[0]), h5py.Dataset):
            problem = f"has no dataset {name!r}" if name else "does not hold exactly one dataset"
            found = ", ".join(dataset_names(file)[:20]) or "none"
            raise InputError(f"{file} {problem}; name one as {file}:NAME (it has: {found})")
        yield _numeric(group[names[0]], path)


def _numeric(array: Any, path: PathLike) -> Any:
    if array.dtype.kind not in "biuf" or not array.shape or not array.size:
        raise InputError(f"{path} must be an array of real numbers, not {array.dtype} of shape {array.shape}")
    return array
