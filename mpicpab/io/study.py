"""A study: a table that lists pairs of landmark files."""

import re
from pathlib import Path

from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.arrays import is_array_file
from mpicpab.io.labels import side
from mpicpab.io.tables import parse_table, read_text

_LANDMARK_FILE = re.compile(r".\.(?:csv|tsv|txt|dat|pts|fcsv|json|npy|h5|hdf5)\b", re.IGNORECASE)


def read_study(path: PathLike) -> list[tuple[Path, Path]] | None:
    """The (source, target) files that a table lists, relative to it; None for any other file."""
    if is_array_file(path) or Path(path).suffix.lower() in (".json", ".fcsv"):
        return None
    text = read_text(path)
    if len(_LANDMARK_FILE.findall(text, 0, 2**20)) < 2:
        return None
    table = parse_table(text, path)
    header = table.header or [""] * len(table.rows[0])
    files = [i for i in range(len(header)) if any(map(_LANDMARK_FILE.search, table.column(i)))]
    if len(files) > 2:
        files = [i for i in files if side(header[i])]
    if len(files) != 2 or len({(row[files[0]], row[files[1]]) for row in table.rows}) == 1 < len(table.rows):
        return None
    source, target = sorted(files, key=lambda i: side(header[i]))
    for line, row in zip(table.lines, table.rows, strict=True):
        if not row[source] or not row[target]:
            raise InputError(f"{path}, row {line}: a pair needs a source file and a target file")
    return [(Path(path).parent / row[source], Path(path).parent / row[target]) for row in table.rows]
