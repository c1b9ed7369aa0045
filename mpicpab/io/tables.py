"""Delimited text tables, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import median_high

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.arrays import reading

MAX_TABLE_BYTES = 2**27  # a table of text takes some 20 times its size in memory

_SAMPLE = 200  # rows that decide the separator and the kind of each column
_PLAIN = r"[-+\u2212]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(_PLAIN, re.IGNORECASE)
# Meant as a number, though perhaps not a usable one: 1 234, (5), 12 px, NaN, #N/A.
_NUMERIC = re.compile(
    rf"{_PLAIN}|[-+\u2212(]?\d[\d\s.,']*(?:[-)%]|\s?(?:px|[nuµμmc]?m))?|[-+]?(?:nan|inf|infinity)|n/?a|null|#\S+[!?A]",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_REMARK = re.compile(r"(?<=\d)\s+#.*")
_BLANK = re.compile(r"[-=\s,;|:\"]*|```\w*|sep=.")
_SUMMARIES = {"total", "totals", "sum", "mean", "average", "sd", "min", "max"}

Line = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Table:
    """Rows of text cells, all as wide as the header, which is None if the file has none."""

    path: PathLike
    header: list[str] | None
    rows: list[list[str]]
    lines: Sequence[int]
    separator: str = ","

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def label(self, index: int) -> str:
        return repr(self.header[index]) if self.header and self.header[index] else str(index + 1)

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that mostly hold numbers."""
        return _numeric_columns(self.rows)

    def holds_numbers(self, index: int) -> bool:
        """Whether most cells that are not empty hold numbers, however few those are."""
        cells = list(islice((row[index] for row in self.rows if row[index]), _SAMPLE))
        return 2 * sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells) > len(cells)

    def numbers(self, columns: Sequence[int], gaps: bool = False) -> Array:
        """(rows, columns) finite numbers. With `gaps`, a cell may also be empty or NaN."""
        cells = [[cell or "nan" for cell in self.column(i)] if gaps else self.column(i) for i in columns]
        self._check_marks([cell for column in cells for cell in column])
        try:
            values = np.array(cells, dtype=np.float64)
        except ValueError:
            values = np.array([[_number(cell) for cell in column] for column in cells])
        for row, i in np.argwhere((np.isinf(values) if gaps else ~np.isfinite(values)).T)[:1]:
            problem = f"holds {cells[i][row]!r}, not a finite number" if cells[i][row] else "is empty"
            raise InputError(f"{self.path}, row {self.lines[row]}: column {self.label(columns[i])} {problem}")
        return np.ascontiguousarray(values.T)

    def _check_marks(self, cells: list[str]) -> None:
        """Refuse numbers in which a comma or a point could as well be grouping thousands."""
        commas = [cell for cell in cells if "," in cell]
        if not commas and self.separator != ";":
            return
        points = [cell for cell in cells if "." in cell]
        marked = commas or points
        whole_numbers = len(marked) < len(cells) or self.separator != ";"
        if (commas and points) or (marked and whole_numbers and all(map(_GROUPED.fullmatch, marked))):
            line = next(n for n, row in zip(self.lines, self.rows, strict=True) if marked[0] in row)
            raise InputError(
                f"{self.path}, row {line}: cannot tell whether {marked[0]!r} has decimals or grouped "
                "thousands; save the file with commas between cells, decimal points and no grouping"
            )


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return np.nan if cell.upper() in ("NA", "N/A", "#N/A") else np.inf


def read_text(path: PathLike) -> str:
    with reading(path):
        if Path(path).stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over the {MAX_TABLE_BYTES >> 20} MiB limit of a table; use .npy")
        try:
            return Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None


def read_table(path: PathLike) -> Table:
    return parse_table(read_text(path), path)


def parse_table(text: str, path: PathLike) -> Table:
    """The table in `text`, less its title, comments, empty rows and closing totals."""
    lines = text.split("\n")
    comments = [line.strip() for line in lines if "#" in line and _is_comment(line)]
    lines = [
        line if line[:1].isdigit() or not (_is_comment(line) or _BLANK.fullmatch(line)) else ""
        for line in lines
    ]
    separator = _separator(list(islice(filter(None, lines), _SAMPLE)))
    with reading(path):
        body = _split(lines, separator)
    if not body:
        raise InputError(f"{path} has no rows")
    numeric = _numeric_columns([cells for _, cells in body[:_SAMPLE]])
    header, body = _behead(body, numeric)
    body = _without_footers(body, numeric)
    if not body:
        raise InputError(f"{path} has a header but no rows of numbers")
    width = median_high(len(cells) for _, cells in body[:_SAMPLE])
    header = header or _commented_header(comments, separator, width)
    if header and len(header) < width:
        header = _widened(header, body, width, path)
    width = len(header) if header else width
    rows = [cells if len(cells) == width else _fit(cells, width, path, line) for line, cells in body]
    return Table(path, header, rows, [line for line, _ in body], separator)


def _is_comment(line: str) -> bool:
    line = line.lstrip(' \t"')
    return line.startswith("#") and not line.startswith(("#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!"))


def _split(lines: list[str], separator: str) -> list[Line]:
    """The lines that are not empty, as cells, without remarks or empty cells at their ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    body = []
    for raw in reader:
        cells = list(map(str.strip, raw))
        if "#" in lines[reader.line_num - 1]:
            cells = _without_remark(cells, separator)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            body.append((reader.line_num, cells))
    return body


def _without_remark(cells: list[str], separator: str) -> list[str]:
    for i, cell in enumerate(cells):
        if separator == " " and cell.startswith("#"):
            return cells[:i]
        if (number := _REMARK.sub("", cell)) != cell and _NUMBER.fullmatch(number):
            return [*cells[:i], number]
    return cells


def _separator(sample: list[str]) -> str:
    """Of the separators that split most lines, the one that yields the most numbers."""
    spaced = sum(all(map(_NUMBER.fullmatch, line.split())) and " " in line.strip() for line in sample)
    scores = {}
    for separator in "\t;|" if 2 * spaced > len(sample) else "\t;,|":  # in "1,5 2,5" commas are decimal
        if 2 * sum(separator in line.strip() for line in sample) > len(sample):
            cells = (cell.strip(' "') for line in sample for cell in line.split(separator))
            scores[separator] = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return max(scores, key=scores.__getitem__, default=" ")


def _is_numeric(cells: list[str], column: int) -> bool:
    return column < len(cells) and _NUMERIC.fullmatch(cells[column]) is not None


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    rows = [cells for cells in rows[:_SAMPLE] if any(map(_NUMERIC.fullmatch, cells))]
    width = max(map(len, rows), default=0)
    return [i for i in range(width) if 2 * sum(_is_numeric(cells, i) for cells in rows) >= len(rows)]


def _behead(body: list[Line], numeric: list[int]) -> tuple[list[str] | None, list[Line]]:
    """The header, which is the last row of words above the numbers, and the rows below it."""
    top = [cells for _, cells in body[:_SAMPLE]]
    if not numeric:
        width = median_high(map(len, top))
        at = next(i for i, cells in enumerate(top) if len(cells) >= width)
        listing = any(re.search(r"\w\.[a-z]\w{1,3}\b", cell) for cell in top[at])  # file names, not labels
        return (None, body[at:]) if listing else (top[at], body[at + 1 :])
    counting = [str(i) for i in range(len(top[0]))]
    if top[0] == ["", *counting[:-1]] or (top[0] == counting and len(counting) > 2):  # as pandas saves
        return top[0], body[1:]
    counts = [sum(_is_numeric(cells, i) for i in numeric) for cells in top]
    above = range(counts.index(max(counts)))
    headers = [i for i in above if not counts[i] and len(top[i]) >= max(numeric[-1], min(2, len(numeric)))]
    if not headers:
        return None, body[next(i for i, count in enumerate(counts) if count) :]
    at = headers[-1]
    words = [cell for cell in top[at] if cell]
    if at - 1 in headers and len(set(words)) < len(words):  # "x y x y" or "px px" needs the row above
        upper = top[at - 1] + [""] * len(top[at])
        for i in range(1, len(upper)):  # a merged cell spans the empty ones to its right
            upper[i] = upper[i] or upper[i - 1]
        return [f"{a} {b}".strip() for a, b in zip(upper, top[at], strict=False)], body[at + 1 :]
    return top[at], body[at + 1 :]


def _commented_header(comments: list[str], separator: str, width: int) -> list[str] | None:
    """A header behind a `#`, as numpy.savetxt writes it."""
    for comment in comments[::-1]:
        for _, cells in _split([comment.lstrip("# ")], separator):
            if len(cells) == width and not any(map(_NUMERIC.fullmatch, cells)):
                return cells
    return None


def _widened(header: list[str], body: list[Line], width: int, path: PathLike) -> list[str]:
    """A header with fewer cells than the rows. R, and ImageJ with spaces, leave out the first."""
    line, cells = body[0]
    named = not _is_numeric(cells, 0) or _counts_up(body, 0)
    if named and len(header) == width - 1 and _is_numeric(cells, width - 1):
        return ["", *header]
    if _is_numeric(cells, len(header)) and not _counts_up(body, len(header)):
        raise InputError(f"{path}, row {line}: {len(cells)} cells under a header of {len(header)}")
    return header + [""] * (width - len(header))


def _counts_up(body: list[Line], column: int) -> bool:
    return all(cells[column : column + 1] == [str(i + 1)] for i, (_, cells) in enumerate(body[:5]))


def _without_footers(body: list[Line], numeric: list[int]) -> list[Line]:
    end = len(body)
    while numeric and end > 1 and _is_footer(body[end - 1][1], numeric):
        end -= 1
    # These come with other summaries. Alone they name a landmark: Sd is the supradentale.
    alone = end == len(body) - 1 and any(cell.lower() in ("sd", "min", "max") for cell in body[end][1][:2])
    return body if alone else body[:end]


def _is_footer(cells: list[str], numeric: list[int]) -> bool:
    note = len(cells) == 1 and len(numeric) > 1 and not _is_numeric(cells, 0) and " " in cells[0]
    return note or any(cell.lower().rstrip(":") in _SUMMARIES for cell in cells[:2])


def _fit(cells: list[str], width: int, path: PathLike, line: int) -> list[str]:
    if _is_numeric(cells, width):
        raise InputError(f"{path}, row {line}: {len(cells)} cells, where the other rows have {width}")
    return (cells + [""] * width)[:width]
