"""The point files of elastix, BigWarp and 3D Slicer, each turned into a plain table."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.arrays import reading
from mpicpab.io.columns import labelled
from mpicpab.io.tables import Table, parse_table, read_text

_ELASTIX = re.compile(r"\s*(?:(?:point|index)\s+(\d+)|(\d+)(?=\s*\n *\S+[ \t]+\S))[ \t]*\n", re.IGNORECASE)
_FCSV_SYSTEM = re.compile(r"#\s*CoordinateSystem\s*=\s*(\w+)", re.IGNORECASE)
_FCSV_COLUMNS = re.compile(r"\W*columns\s*=\s*(?:id|label)\W+x\W+y\W+z\b", re.IGNORECASE)
_FCSV_LOCKED, _FCSV_LABEL, _FCSV_STATUS = 10, 11, 14
# Whether a row is in use, by what BigWarp, a Slicer table, markups JSON or a .fcsv file says of it.
_TRUTH = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}
_STATUS = {"defined": True, "undefined": False, "preview": False, "missing": False}
_STATUS_CODES = {"": True, "2": True, "0": False, "1": False, "3": False}
SLICER_HEADER = ["label", "x", "y", "z", "defined"]


def read_point_table(path: PathLike) -> tuple[Table, list[bool]]:
    """A file of points as a table, and whether each row is in use."""
    text, ending = read_text(path), Path(path).suffix.lower()
    if ending == ".json":
        return _markups(text, path)
    if ending == ".fcsv" or _FCSV_SYSTEM.search(text, 0, 1000):
        return _fcsv(text, path)
    start = _ELASTIX.match(text)
    table = _elastix(text, start, path) if start else _from_anatomical(parse_table(text, path))
    for column in labelled(table, "active") + labelled(table, "defined") + [1] * _is_bigwarp(table):
        # BigWarp leaves at infinity the half of a pair that is not yet placed.
        placed = (not any(cell.lower() in ("infinity", "inf") for cell in row) for row in table.rows)
        return table, [a and b for a, b in zip(_flags(table, column, _TRUTH), placed, strict=True)]
    return table, [True] * len(table.rows)


def _is_bigwarp(table: Table) -> bool:
    if table.header or len(table.rows[0]) not in (6, 8) or 1 in table.numeric:
        return False
    return any(active.lower() in _TRUTH or name.startswith("Pt-") for name, active, *_ in table.rows)


def _flags(table: Table, column: int, meanings: Mapping[str, bool]) -> list[bool]:
    for line, cell in zip(table.lines, table.column(column), strict=True):
        if cell.lower() not in meanings:
            known = ", ".join(filter(None, meanings))
            raise InputError(f"{table.path}, row {line}: the point's status {cell!r} is none of {known}")
    return [meanings[cell.lower()] for cell in table.column(column)]


def _elastix(text: str, start: re.Match[str], path: PathLike) -> Table:
    table = parse_table("\n" * start[0].count("\n") + text[start.end() :].replace("\t", " "), path)
    if len(table.rows) != (count := int(start[1] or start[2])):
        raise InputError(f"{path} says that it has {count} points, but has {len(table.rows)}")
    width = len(table.rows[0])
    return replace(table, header=list("xyz"[:width]) if width <= 3 else None)


def _in_lps(table: Table, rows: list[list[str]], system: str) -> Table:
    """Rows of a label, three coordinates and a status, turned to LPS as in ITK and DICOM."""
    if system.upper() not in ("LPS", "RAS"):
        raise InputError(f"{table.path} is in the coordinate system {system!r}, which is neither LPS nor RAS")
    if system.upper() == "RAS":
        rows = [[label, _negated(r), _negated(a), *rest] for label, r, a, *rest in rows]
    return replace(table, header=SLICER_HEADER, rows=rows)


def _negated(cell: str) -> str:
    if cell.startswith(("-", "\u2212")):
        return cell[1:]
    return f"-{cell.lstrip('+')}" if re.match(r"[+.\d]", cell) else cell


def _from_anatomical(table: Table) -> Table:
    """Slicer's exported tables name their columns l, p, s or r, a, s."""
    for system in ("LPS", "RAS"):
        if all(labelled(table, axis) for axis in system):
            columns = [
                table.column(found[0]) if (found := labelled(table, label)) else [default] * len(table.rows)
                for label, default in zip(["label", *system, "defined"], ["", "", "", "", "1"], strict=True)
            ]
            return _in_lps(table, [list(row) for row in zip(*columns, strict=True)], system)
    return table


def _fcsv(text: str, path: PathLike) -> tuple[Table, list[bool]]:
    """The cells count by their place, since the file's own list of columns leaves out the last two."""
    stated = _FCSV_SYSTEM.search(text)
    system = stated[1] if stated else "RAS"  # all that Slicer wrote before it began to say
    lines = ["" if _FCSV_COLUMNS.match(line) else line for line in text.split("\n")]
    table = parse_table("\n".join(lines), path)
    if any(re.search(r"#\s*columns\s*=", line, re.IGNORECASE) for line in lines):
        raise InputError(f"{path}: the columns of a .fcsv file must begin with id, x, y, z")
    padded = [row + [""] * _FCSV_STATUS for row in table.rows]
    for line, row in zip(table.lines, padded, strict=True):
        if not re.fullmatch(r"([01]([.,]0*)?)?", row[_FCSV_LOCKED]):
            raise InputError(
                f"{path}, row {line}: the cells are not in a .fcsv file's order, id, x, y, z, ..."
            )
    rows = [[row[_FCSV_LABEL] or row[0], *row[1:4], row[_FCSV_STATUS]] for row in padded]
    table = _in_lps(table, rows, {"0": "RAS", "1": "LPS"}.get(system, system))
    return table, _flags(table, 4, _STATUS_CODES)


def _markups(text: str, path: PathLike) -> tuple[Table, list[bool]]:
    with reading(path):
        document = json.loads(text)
    try:
        (markup,) = document["markups"]
        rows = []
        for point in markup["controlPoints"]:
            x, y, z = point.get("position") or ("", "", "")
            cells = (point.get("label") or "", x, y, z, point.get("positionStatus", "defined"))
            rows.append([str(cell).strip() for cell in cells])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not a 3D Slicer file with one entry in 'markups', whose 'controlPoints' each "
            "have a 'position' of three numbers"
        ) from None
    if not rows:
        raise InputError(f"{path} has no points")
    table = Table(path, SLICER_HEADER, rows, range(1, len(rows) + 1))
    table = _in_lps(table, rows, str(markup.get("coordinateSystem", "LPS")))
    return table, _flags(table, 4, _STATUS)
