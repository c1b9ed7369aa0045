"""Matrix Market files. scipy parses them, once they have passed the checks that it leaves out.

By itself it reads 1,5, 1.5D+03 or 1.5-105 up to the odd character, takes memory on the header's word,
and can crash on a last line with no end.
"""

import bz2
import codecs
import gzip
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.io import PathLike

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_CHUNK = 1 << 20


def is_market_file(path: PathLike) -> bool:
    with _open(path) as file:
        return b"%matrixmarket" in file.read(32).lower()


def read(path: PathLike, check: Callable[[tuple[int, int], int], None]) -> Any:
    """A COO array or a dense one. `check` first sees the shape, and how many entries there can be."""
    from scipy.io import mminfo, mmread

    with _open(path) as file:
        header = file.readline(_CHUNK).removeprefix(codecs.BOM_UTF8)
        while (line := file.readline(_CHUNK)) and line.lstrip()[:1] in (b"%", b""):
            pass
        rows, columns, entries, form, field, symmetry = mminfo(io.BytesIO(header + line))
        if field in ("complex", "pattern"):
            raise InputError(f"{path} is of the kind {field!r}; a linear system needs real values")
        is_sparse, mirrored = form == "coordinate", symmetry != "general"
        check((rows, columns), entries * (1 + (is_sparse and mirrored)))
        if mirrored and not is_sparse:
            entries = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        text = io.BytesIO()
        text.write(header + line)
        _copy_numbers(path, file, text, entries * (3 if is_sparse else 1), field == "integer")
    text.seek(0)
    matrix = mmread(text, spmatrix=False)
    if mirrored and is_sparse:
        # scipy puts the file's own entries first. It would add an entry to its listed mirror image.
        row, column = matrix.row[:entries], matrix.col[:entries]
        if (row < column).any() and (row > column).any() and matrix.tocsr().nnz < matrix.nnz:
            raise InputError(f"{path} is marked {symmetry} but lists both triangles; mark it general")
    return matrix


def _open(path: PathLike) -> BinaryIO:
    return _OPENERS.get(Path(path).suffix.lower(), open)(path, "rb")


def _copy_numbers(path: PathLike, file: BinaryIO, text: BinaryIO, expected: int, integers: bool) -> None:
    allowed = b"0123456789+- \t\r\n" + (b"" if integers else b".eE")
    found = 0
    while found <= expected and (chunk := file.read(_CHUNK) + file.readline(_CHUNK)):
        codes = np.frombuffer(chunk, np.uint8)
        ink = codes > ord(" ")
        if odd := chunk.translate(None, allowed)[:1] or _inner_sign(codes, ink):
            word = re.findall(rb"\S{0,40}%s\S{0,40}" % re.escape(odd), chunk)[0].decode(errors="replace")
            kind = "a whole number, as its header says" if integers else "a finite number such as -1.5e3"
            raise InputError(f"{path} holds {word!r}, which is not {kind}")
        if _ends_inside_a_number(chunk):
            raise InputError(f"{path} seems truncated in its last number; if it is whole, end that line")
        found += int(ink[0]) + int(np.count_nonzero(ink[1:] > ink[:-1]))
        text.write(chunk.replace(b"+", b""))  # scipy refuses a leading one, and an exponent needs none
    if found < expected:
        raise InputError(
            f"{path} is truncated: its header promises {expected:,} numbers, and {found:,} follow"
        )
    if found > expected:
        raise InputError(f"{path} is too long: its header promises only {expected:,} numbers")
    text.write(b"\n")


def _inner_sign(codes: Array, ink: Array) -> bytes:
    """The first sign inside a number, with the byte before it. Fortran writes 1.5e-105 as 1.5-105."""
    signs = np.flatnonzero(((codes[1:] == ord("-")) | (codes[1:] == ord("+"))) & ink[:-1])
    inner = signs[codes[signs] | 32 != ord("e")]
    return codes[inner[0] : inner[0] + 2].tobytes() if len(inner) else b""


def _ends_inside_a_number(chunk: bytes) -> bool:
    """Whether a last line with no end stops short of the fixed width that the values before it have."""
    if chunk[-1:].isspace():
        return False
    *earlier, last = (
        line.split()[-1].lstrip(b"+-") for line in chunk[-500:].splitlines()[1:] or [chunk] if line.strip()
    )
    widths = set(map(len, earlier))
    return chunk[-1] in b"eE+-" or (len(earlier) > 1 and len(widths) == 1 and len(last) < min(widths) > 4)
