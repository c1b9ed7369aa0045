"""The point files of elastix, BigWarp and 3D Slicer, each turned into a plain table."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mpicpab.errors import InputError
from mpicpab.io.arrays import PathLike, reading
from mpicpab.io.columns import labelled
from mpicpab.io.tables import Table, parse_table, read_text

_ELASTIX = re.compile(r"\s*(?:(?:point|index)\s+(\d+)|(\d+)(?=\s*\n *\S+[ \t]+\S))[ \t]*\n", re.IGNORECASE)
_FCSV_SYSTEM = re.compile(r"^#\s*CoordinateSystem\s*=\s*(\w+)", re.IGNORECASE | re.MULTILINE)
_FCSV_LABEL, _FCSV_STATUS, _FCSV_DEFINED = 11, 14, "2"
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}


def read_point_table(path: PathLike) -> tuple[Table, list[bool]]:
    """A file of points as a table, and whether each row is in use."""
    text = read_text(path)
    if Path(path).suffix.lower() == ".json":
        table = _markups(text, path)
    elif Path(path).suffix.lower() == ".fcsv" or _FCSV_SYSTEM.search(text, 0, 1000):
        table = _fcsv(text, path)
    elif start := _ELASTIX.match(text):
        table = _elastix(text, start, path)
    else:
        table = _from_anatomical(parse_table(text, path))
    return table, _in_use(table)


def _in_use(table: Table) -> list[bool]:
    """BigWarp switches a row off, or leaves half of it at infinity; Slicer leaves a point undefined."""
    flags = labelled(table, "active") + labelled(table, "defined")
    if (
        not table.header
        and len(table.rows[0]) in (6, 8)
        and table.numeric[:1] in ([2], [0])
        and 1 not in table.numeric
    ):
        flags = [1] if any(cell.lower() in _TRUTH for cell in table.column(1)) else []
    if not flags:
        return [True] * len(table.rows)
    for line, cell in zip(table.lines, table.column(flags[0]), strict=True):
        if cell.lower() not in _TRUTH:
            raise InputError(f"{table.path}, row {line}: {cell!r} is neither true nor false")
    return [
        _TRUTH[row[flags[0]].lower()] and not any(cell.lower() in ("infinity", "inf") for cell in row)
        for row in table.rows
    ]


def _elastix(text: str, start: re.Match[str], path: PathLike) -> Table:
    table = parse_table("\n" * start[0].count("\n") + text[start.end() :].replace("\t", " "), path)
    if len(table.rows) != (count := int(start[1] or start[2])):
        raise InputError(f"{path} says that it has {count} points, but has {len(table.rows)}")
    width = len(table.rows[0])
    return replace(table, header=list("xyz"[:width]) if width <= 3 else None)


def _slicer_table(path: PathLike, system: str, rows: list[list[str]], lines: Sequence[int]) -> Table:
    """Rows of label, three coordinates and whether they are defined, turned to LPS as in ITK and DICOM."""
    if system.upper() not in ("LPS", "RAS"):
        raise InputError(f"{path} is in the coordinate system {system!r}, which is neither LPS nor RAS")
    if not rows:
        raise InputError(f"{path} has no points")
    if system.upper() == "RAS":
        rows = [[label, _negated(r), _negated(a), *rest] for label, r, a, *rest in rows]
    return Table(path, ["label", "x", "y", "z", "defined"], rows, lines)


def _negated(cell: str) -> str:
    return cell[1:] if cell.startswith(("-", "\u2212")) else cell and f"-{cell.lstrip('+')}"


def _from_anatomical(table: Table) -> Table:
    """Slicer's exported tables name their columns l, p, s or r, a, s."""
    for system in ("LPS", "RAS"):
        if all(axes := [labelled(table, axis) for axis in system]):
            label, defined = labelled(table, "label"), labelled(table, "defined")
            rows = [
                [
                    row[label[0]] if label else "",
                    *(row[i] for i, *_ in axes),
                    row[defined[0]] if defined else "1",
                ]
                for row in table.rows
            ]
            return _slicer_table(table.path, system, rows, table.lines)
    return table


def _fcsv(text: str, path: PathLike) -> Table:
    stated = _FCSV_SYSTEM.search(text)
    system = stated[1] if stated else "RAS"  # all that Slicer wrote before it began to say
    rows, lines = [], []
    with reading(path):
        for line, cells in enumerate(csv.reader(text.split("\n")), 1):
            if any(map(str.strip, cells)) and not cells[0].startswith("#"):
                cells = [*map(str.strip, cells), *[""] * _FCSV_STATUS]
                defined = cells[_FCSV_STATUS] in ("", _FCSV_DEFINED)
                rows.append([cells[_FCSV_LABEL] or cells[0], *cells[1:4], str(defined)])
                lines.append(line)
    return _slicer_table(path, {"0": "RAS", "1": "LPS"}.get(system, system), rows, lines)


def _markups(text: str, path: PathLike) -> Table:
    with reading(path):
        document = json.loads(text)
    try:
        (markup,) = document["markups"]
        rows = []
        for point in markup["controlPoints"]:
            defined = point.get("positionStatus", "defined").lower() == "defined"
            x, y, z = point["position"] if defined else (0, 0, 0)
            rows.append([str(point.get("label") or ""), str(x), str(y), str(z), str(defined)])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not a 3D Slicer file with one entry in 'markups', whose 'controlPoints' each "
            "have a 'position' of three numbers"
        ) from None
    return _slicer_table(path, str(markup.get("coordinateSystem", "LPS")), rows, range(1, len(rows) + 1))
