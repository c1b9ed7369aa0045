"""Points and pairs of points, from whatever wrote them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io import columns as roles
from mpicpab.io.arrays import dataset_names, is_array_file, open_array, reading
from mpicpab.io.dialects import SLICER_HEADER, read_point_table
from mpicpab.io.tables import Table

MAX_POINTS = 10**8


@dataclass(frozen=True)
class Landmarks:
    """Pairs of points, (n, ndim) each. `uncertainty` is (n,)."""

    source: Array
    target: Array
    names: list[str] | None = None
    uncertainty: Array | None = None


@dataclass(frozen=True)
class Points:
    """One file's points, (n, ndim). Those from an `anatomical` system, be it RAS, are in LPS."""

    positions: Array
    names: list[str] | None = None
    anatomical: bool = False


@dataclass(frozen=True)
class _Rows:
    """Every row of a file, those not in use too, so that two files still line up."""

    path: PathLike
    lines: Array
    values: Array
    in_use: Array
    names: list[str] | None = None
    uncertainty: Array | None = None
    anatomical: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> "_Rows":
        names = self.names and [self.names[i] for i in rows]
        uncertainty = None if self.uncertainty is None else self.uncertainty[rows]
        return _Rows(self.path, self.lines[rows], self.values[rows], self.in_use[rows], names, uncertainty)

    def used(self) -> "_Rows":
        if not self.in_use.any():
            raise InputError(f"{self.path} has no point that is active and placed")
        return self if self.in_use.all() else self.take(np.flatnonzero(self.in_use))


def read_points(path: PathLike, columns: str | None = None, ndim: int | None = None) -> Points:
    """One set of points. `columns` lists their labels, or their numbers from 1, with commas between."""
    rows = _read(path, 1, columns, ndim=ndim)
    used = rows.used()
    return Points(used.values, used.names, rows.anatomical and not columns)


def read_pairs(
    paths: PathLike | Sequence[PathLike],
    columns: str | None = None,
    uncertainty: str | None = None,
    first: int | None = None,
) -> Landmarks:
    """The pairs in one file, or in a source's file and a target's.

    `columns` apply to each file. `uncertainty` is a column of the last. `first` keeps that many rows.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if len(paths) not in (1, 2):
        raise InputError(f"landmarks come in one file or two, not {len(paths)}")
    if len(paths) == 1 and is_array_file(paths[0]) and {"source", "target"} <= {*dataset_names(paths[0])}:
        paths = [f"{paths[0]}:source", f"{paths[0]}:target"]
    if len(paths) == 1:
        rows = _first(_read(paths[0], 2, columns, uncertainty), first).used()
    else:
        source, target = _read(paths[0], 1, columns), _read(paths[1], 1, columns, uncertainty)
        rows = _paired(_first(source, first), _first(target, first)).used()
    source_points, target_points = map(np.ascontiguousarray, np.hsplit(rows.values, 2))
    return Landmarks(source_points, target_points, rows.names, rows.uncertainty)


def _read(
    path: PathLike, sets: int, columns: str | None, uncertainty: str | None = None, ndim: int | None = None
) -> _Rows:
    read = _read_array if is_array_file(path) else _read_text
    rows = read(path, sets, columns, uncertainty, ndim)
    if uncertainty:  # the readers put it last
        for line in rows.lines[rows.in_use & (rows.values[:, -1] <= 0)][:1]:
            raise InputError(f"{path}, row {line}: the uncertainty must be above zero")
        rows = replace(rows, values=rows.values[:, :-1], uncertainty=rows.values[:, -1])
    widths = [sets * n for n in ([ndim] if ndim else [1, 2, 3])]
    if rows.values.shape[1] not in widths:
        raise InputError(
            f"{path} gives {rows.values.shape[1]} columns of coordinates where "
            f"{' or '.join(map(str, widths))} are needed; list them with --columns"
        )
    return rows


def _spread_column(header: list[str] | None, width: int, wanted: str | None, path: PathLike) -> list[int]:
    picked = roles.pick(header, width, wanted, path) if wanted else []
    if len(picked) > 1:
        raise InputError(f"--uncertainty takes one column, not {wanted!r}")
    return picked


def _read_text(
    path: PathLike, sets: int, columns: str | None, uncertainty: str | None, ndim: int | None
) -> _Rows:
    table, flags = read_point_table(path)
    _check_first_row(table)
    width, in_use = len(table.rows[0]), np.array(flags)
    spread = _spread_column(table.header, width, uncertainty, path)
    if columns:
        picked = roles.pick(table.header, width, columns, path)
    else:
        picked = roles.coordinates(table, sets, ndim, *spread)
    used = np.flatnonzero(in_use).tolist()
    active = replace(table, rows=[table.rows[i] for i in used], lines=[table.lines[i] for i in used])
    values = np.zeros((len(in_use), len(picked + spread)))
    values[in_use] = active.numbers(picked + spread)
    names = roles.names(table, picked + spread)
    return _Rows(path, np.array(table.lines), values, in_use, names, anatomical=table.header is SLICER_HEADER)


def _check_first_row(table: Table) -> None:
    """pandas labels two columns 0 and 1, and gives every real number a point."""
    first, *rest = table.rows[:100]
    if not table.header and first == ["0", "1"] and rest and all("." in cell for row in rest for cell in row):
        raise InputError(
            f"{table.path}, row {table.lines[0]}: cannot tell whether 0, 1 is a point or the columns' "
            "labels; write x, y for labels, or 0.0, 1.0 for a point"
        )


def _read_array(
    path: PathLike, sets: int, columns: str | None, uncertainty: str | None, ndim: int | None
) -> _Rows:
    with open_array(path) as array:
        if array.ndim > 2 or array.size > 6 * MAX_POINTS or len(array) > MAX_POINTS:
            raise InputError(
                f"{path} has shape {array.shape}; points are up to {MAX_POINTS:,} rows of a table"
            )
        with reading(path):
            values = np.array(array, dtype=np.float64).reshape(len(array), -1)
    width = values.shape[1]
    spread = _spread_column(None, width, uncertainty, path)
    picked = roles.pick(None, width, columns, path) if columns else sorted(set(range(width)) - set(spread))
    values = values[:, picked + spread]
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
        raise InputError(f"{path}, row {row + 1}: {values[row].tolist()} is not finite")
    return _Rows(path, np.arange(1, len(values) + 1), values, np.ones(len(values), bool))


def _first(rows: _Rows, count: int | None) -> _Rows:
    if count is not None and not 0 < count <= len(rows):
        raise InputError(f"--first {count} is out of range: {rows.path} has {len(rows)} points")
    return rows if count is None else rows.take(np.arange(count))


def _paired(source: _Rows, target: _Rows) -> _Rows:
    if source.values.shape[1] != target.values.shape[1]:
        raise InputError(
            f"{source.path} has {source.values.shape[1]}D points but {target.path} has "
            f"{target.values.shape[1]}D points; list the coordinates with --columns"
        )
    if len(source) != len(target):
        count = min(len(source), len(target))
        raise InputError(
            f"{source.path} has {len(source)} points but {target.path} has {len(target)}; "
            f"if the first {count} rows correspond, pass --first {count}"
        )
    if source.names and target.names:
        target = target.take(_matching_rows(source.names, target.names, f"{source.path} and {target.path}"))
    values, in_use = np.hstack([source.values, target.values]), source.in_use & target.in_use
    return _Rows(source.path, source.lines, values, in_use, source.names or target.names, target.uncertainty)


def _matching_rows(ours: list[str], theirs: list[str], files: str) -> Array:
    """The row of `theirs` that goes with each of `ours`: by name if both hold the same, else by place."""
    our_keys, their_keys = ([name.casefold() for name in names] for names in (ours, theirs))
    place = {key: row for row, key in enumerate(their_keys)}
    if len(place) == len(ours) and set(our_keys) == set(place):
        return np.array([place[key] for key in our_keys])
    # Names such as F-1 and G-1, or 0 and 1, say no more than whether the rows look out of step.
    our_marks, their_marks = _serial_numbers(ours), _serial_numbers(theirs)
    if not (our_marks and their_marks):
        our_marks, their_marks = our_keys, their_keys
    elsewhere = set(their_marks) - {""}
    for row, mark in enumerate(our_marks):
        if mark != their_marks[row] and mark in elsewhere:
            raise InputError(
                f"{files} list different landmarks: point {row + 1} is {ours[row]!r} in one and "
                f"{theirs[row]!r} in the other; give partners the same name, or remove the names"
            )
    return np.arange(len(ours))


def _serial_numbers(names: list[str]) -> list[str] | None:
    """The numbers that end the names, counted from the least, if each has one of its own."""
    numbers = [int(ending[0]) for name in names if (ending := re.search(r"\d{1,18}$", name))]
    least = min(numbers, default=0)
    return [str(number - least) for number in numbers] if len(set(numbers)) == len(names) else None
