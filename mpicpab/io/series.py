"""Series in tables: a column of positions, then columns of values."""

from dataclasses import dataclass

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.columns import pick, unindexed
from mpicpab.io.tables import read_table


@dataclass(frozen=True)
class Series:
    """Rising `positions` (n,), and `values` (n, channels) with NaN in the gaps. `labels` name them all."""

    labels: list[str]
    positions: Array
    values: Array
    left_out: list[str]  # the other columns


def read_series(path: PathLike, columns: str | None = None, positions_only: bool = False) -> Series:
    """The columns that the user lists, or else those with numbers after any index."""
    table = read_table(path)
    width = len(table.rows[0])
    if columns:
        picked = pick(table.header, width, columns, path)
    else:
        picked = [i for i in range(min(unindexed(table), default=0), width) if table.holds_numbers(i)]
    picked = picked[:1] if positions_only else picked
    if not picked:
        raise InputError(f"{path} has no columns of numbers")
    positions = table.numbers(picked[:1])[:, 0]
    rising, lines = np.diff(positions) > 0, np.array(table.lines)
    order = np.argsort(positions, kind="stable")
    for row in order[1:][np.diff(positions[order]) == 0][:1]:
        raise InputError(f"{path}, row {lines[row]}: the position {positions[row]:g} comes twice")
    if not columns and rising.any() and not rising.all():
        raise InputError(
            f"{path}, row {lines[np.argmax(rising != rising[0]) + 1]}: column {table.label(picked[0])} "
            "is out of order, so it may not be the position; list the position and the values with --columns"
        )
    labels = [table.header[i] if table.header else f"column {i + 1}" for i in picked]
    values = table.numbers(picked[1:], gaps=True) if picked[1:] else np.empty((len(order), 0))
    left_out = [table.label(i) for i in range(width) if i not in picked]
    return Series(labels, positions[order], values[order], left_out)
