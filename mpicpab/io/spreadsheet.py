"""Tables written for a spreadsheet to open."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from mpicpab.io import PathLike


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV, or TSV if `path` ends so. Pass numbers as numbers: text is kept from becoming a formula."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, "excel-tab" if Path(path).suffix.lower() == ".tsv" else "excel")
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula else cell
