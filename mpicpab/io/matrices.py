"""Matrices and vectors in files, read so that each rank ends with its own rows."""

import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from mpicpab.arrays import Array, real_array
from mpicpab.errors import InputError
from mpicpab.io import PathLike, market
from mpicpab.io.arrays import is_array_file, open_array, reading, split_dataset
from mpicpab.linalg.operators import MAX_LOCAL, checked_csr
from mpicpab.parallel.ranks import Ranks

MAX_ENTRIES = 2**28  # that one rank reads: all of a Matrix Market or .npz file, or its rows of another

_CSR = ("data", "indices", "indptr")


def read_matrix(path: PathLike, ranks: Ranks) -> Any:
    """This rank's rows of a square matrix, as a CSR array or a dense one."""
    if is_array_file(path):
        with ranks.together():
            return _array_rows(path, ranks)
    with ranks.together():
        whole: Any = _read_whole(path) if ranks.is_root else None
    size, is_sparse = ranks.on_root(lambda: (whole.shape[0], sparse.issparse(whole)))
    counts = ranks.counts(size)
    if not is_sparse:
        return _scatter(whole if ranks.is_root else np.empty((0, size)), counts, ranks)
    rows = whole if ranks.is_root else sparse.csr_array((0, size))
    lengths = _scatter(np.diff(rows.indptr).astype(int), counts, ranks)
    stored = ranks.allgather(lengths.sum(keepdims=True))
    data, indices = (
        _scatter(a, stored, ranks) for a in (rows.data, rows.indices.astype(np.int32, copy=False))
    )
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return sparse.csr_array((data, indices, starts), shape=(len(lengths), size))


def read_vector(path: PathLike, size: int, ranks: Ranks) -> Array:
    """This rank's rows of a vector of `size` entries, from an array, a Matrix Market file or a table."""
    if is_array_file(path):
        with ranks.together(), open_array(path) as array:
            _check_vector(path, array.shape, size)
            with reading(path):
                rows = array[ranks.slice(size)] if array.shape[0] == size else array[0, ranks.slice(size)]
            return real_array(rows, str(path)).reshape(-1)
    with ranks.together():
        whole = _read_whole_vector(path, size) if ranks.is_root else np.empty(0)
    return _scatter(whole, ranks.counts(size), ranks)


def _scatter(whole: Array, counts: Array, ranks: Ranks) -> Array:
    """The root's rows, dealt out. The others pass no rows."""
    return ranks.alltoallv(whole, counts * ranks.is_root, counts[ranks.rank] * (np.arange(ranks.size) == 0))


def _check_vector(path: PathLike, shape: tuple[int, ...], size: int) -> None:
    if shape not in ((size,), (size, 1), (1, size)):
        found = " x ".join(f"{n:,}" for n in shape)
        raise InputError(
            f"{path} has {found} entries, but one vector of {size:,} is needed, as the matrix has rows"
        )


def _check_matrix(path: PathLike, shape: tuple[int, ...], entries: int) -> None:
    """Refuse by the header alone. With an entry in every row, memory follows from the number of entries."""
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 1:
        raise InputError(f"{path} must hold a square matrix, not one of shape {tuple(shape)}")
    if shape[0] > MAX_LOCAL:
        raise InputError(f"{path} has {shape[0]:,} rows; the limit is {MAX_LOCAL:,}")
    if entries < shape[0]:
        raise InputError(f"{path} is singular: it has {shape[0]:,} rows, and at most {entries:,} entries")


def _check_load(path: PathLike, entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise InputError(
            f"{path} has {entries:,} entries for one rank to read, and the limit is {MAX_ENTRIES:,}; "
            "a larger matrix must be in HDF5, and spread over enough ranks"
        )


def _read_whole(path: PathLike) -> Any:
    def check(shape: tuple[int, int], entries: int) -> None:
        _check_matrix(path, shape, entries)
        _check_load(path, entries)

    with reading(path):
        matrix = _read_npz(path) if Path(path).suffix.lower() == ".npz" else market.read(path, check)
    if not sparse.issparse(matrix):
        return real_array(matrix, str(path))
    _check_matrix(path, matrix.shape, matrix.nnz)
    return checked_csr(matrix, str(path))


def _read_npz(path: PathLike) -> Any:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                version = np.lib.format.read_magic(member)
                header = (
                    np.lib.format.read_array_header_1_0
                    if version == (1, 0)
                    else np.lib.format.read_array_header_2_0
                )
                _check_load(path, int(np.prod(header(member)[0], dtype=object)))
    return sparse.load_npz(path)


def _read_whole_vector(path: PathLike, size: int) -> Array:
    with reading(path):
        if market.is_market_file(path):
            vector = market.read(path, lambda shape, entries: _check_vector(path, shape, size))
            return real_array(vector.toarray() if sparse.issparse(vector) else vector, str(path)).reshape(-1)

    from mpicpab.io.tables import read_table

    table = read_table(path)
    values = table.numbers(table.numeric or [0])
    if values.shape[1] == 2 and any(
        np.array_equal(values[:, 0], np.arange(size) + first) for first in (0, 1)
    ):
        values = values[:, 1:]  # the first column numbers the rows
    _check_vector(path, values.shape, size)
    return values.reshape(-1)


def _array_rows(path: PathLike, ranks: Ranks) -> Any:
    file, name = split_dataset(path)
    if file.suffix.lower() != ".npy":
        with reading(path), h5py.File(file, "r", locking=False) as root:
            if (group := _csr_group(root, name, path)) is not None:
                return _csr_rows(group, path, ranks)
    with open_array(path) as array:
        _check_matrix(path, array.shape, array.size)
        _check_load(path, int(ranks.counts(len(array))[0]) * len(array))
        with reading(path):
            return real_array(array[ranks.slice(len(array))], str(path))


def _csr_group(root: h5py.File, name: str, path: PathLike) -> h5py.Group | None:
    """The named group of CSR arrays or, with no name, the only one."""
    items = [root.get(name)] if name else [root, *root.values()]
    groups = [item for item in items if isinstance(item, h5py.Group) and all(key in item for key in _CSR)]
    if len(groups) > 1:
        raise InputError(f"{path} holds several matrices; name one, as in {path}:{groups[-1].name[1:]}")
    return groups[0] if groups else None


def _csr_rows(group: h5py.Group, path: PathLike, ranks: Ranks) -> sparse.csr_array:
    data, indices, indptr = (group[key] for key in _CSR)
    marks = [group.attrs.get(key) for key in ("format", "encoding-type", "h5sparse_format")]
    if any("csc" in str(mark).lower() for mark in [*marks, group["format"][()] if "format" in group else ""]):
        raise InputError(f"{path} is stored by columns (CSC); store it by rows (CSR)")
    size = len(indptr) - 1
    shape = group["shape"][:2] if "shape" in group else group.attrs.get("shape", (size, size))
    _check_matrix(path, tuple(map(int, shape)), len(data))
    mine = ranks.slice(size)
    _check_load(path, mine.stop - mine.start)
    whole_numbers = indices.dtype.kind in "iu" and indptr.dtype.kind in "iu"
    if not (
        whole_numbers and size == shape[0] and indptr[0] == 0 and indptr[-1] == len(data) == len(indices)
    ):
        raise InputError(f"{path}: indptr must be integers from 0 to the length of data and of indices")
    starts = indptr[mine.start : mine.stop + 1].astype(np.int64)
    _check_load(path, starts[-1] - starts[0])
    stored = slice(starts[0], starts[-1])
    parts = real_array(data[stored], str(path)), indices[stored], starts - starts[0]
    return sparse.csr_array(parts, shape=(len(starts) - 1, size))
