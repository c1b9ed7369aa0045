"""The correspondences, cut into blocks of rows that a team of ranks shares out.

The blocks depend on the data alone, never on the ranks, so any number of ranks computes the same sums.
A few landmarks are one block, which every rank holds.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpicpab.arrays import Array, real_array
from mpicpab.errors import InputError
from mpicpab.parallel.ranks import Ranks

FEW = 2048  # pairs that make one block; of more, a sample of this many stands in for cheap searches
MAX_PAIRS_A_RANK = 50_000_000
_BLOCKS = 32
_BLOCK_SIZES = (1024, 32768)


@dataclass(frozen=True)
class Block:
    source: Array  # (n, ndim)
    target: Array
    weight: Array  # (n,) precision relative to the noise's; 0 marks a missing pair
    rows: Array  # (n,) each pair's place among all

    def __getitem__(self, chosen: Any) -> "Block":
        return Block(self.source[chosen], self.target[chosen], self.weight[chosen], self.rows[chosen])


class Pairs:
    """This rank's blocks. Together the ranks of `team` hold every pair."""

    def __init__(
        self, blocks: list[Block], team: Ranks, ndim: int, grid: tuple[int, ...] | None = None
    ) -> None:
        self.blocks, self.team, self.ndim = blocks, team, ndim
        self.grid = grid  # the size of a dense field, x first
        present = [block.weight > 0 for block in blocks]
        counts = team.allgather(np.array([mask.sum() for mask in present], dtype=np.int64))
        self.count = int(counts.sum())
        if self.count == 0:
            raise InputError("there are no pairs to fit: all are missing")
        self.log_weight = float(
            team.sum(
                sum((np.log(b.weight[mask]).sum() for b, mask in zip(blocks, present, strict=True)), 0.0)
            )
        )
        self.sample = self._sample(present)
        self.whole = team.size == 1 and len(blocks) == 1 and len(blocks[0].rows) == len(self.sample.rows)

    @classmethod
    def split(
        cls, read: Callable[[slice], Block], rows: int, row_size: int, ndim: int, ranks: Ranks, **rest: Any
    ) -> "Pairs":
        """Have each rank `read` its own rows, of `row_size` pairs each."""
        total = rows * row_size
        size = total if total <= FEW else min(max(total // _BLOCKS, _BLOCK_SIZES[0]), _BLOCK_SIZES[1])
        height = max(size // row_size, 1)
        starts = range(0, rows, height)
        team = ranks.teams(team_size(len(starts), ranks.size))
        if total > MAX_PAIRS_A_RANK * team.size:
            raise InputError(f"{total:,} pairs are too many; the limit is {MAX_PAIRS_A_RANK:,} for each rank")
        with ranks.together():
            blocks = [
                read(slice(start, min(start + height, rows))) for start in starts[team.slice(len(starts))]
            ]
        return cls(blocks, team, ndim, **rest)

    @classmethod
    def of_points(cls, points: Block, ranks: Ranks) -> "Pairs":
        """From pairs that every rank holds."""
        return cls.split(points.__getitem__, len(points.rows), 1, points.source.shape[1], ranks)

    @classmethod
    def of_slices(cls, mine: Block, ranks: Ranks) -> "Pairs":
        """From pairs of which each rank holds its own slice."""
        size = _BLOCK_SIZES[1]
        blocks = [mine[start : start + size] for start in range(0, len(mine.rows), size)]
        return cls(blocks, ranks, mine.source.shape[1])

    @classmethod
    def of_field(cls, field: Any, ranks: Ranks) -> "Pairs":
        """From displacements ([D,] [H,] W, ndim), x first, in any array that can be sliced by rows."""
        shape = tuple(field.shape)
        ndim = len(shape) - 1
        if not (1 <= ndim <= 3 and shape[-1] == ndim and min(shape[:-1]) > 1):
            raise InputError(f"a dense field has the shape (W, 1), (H, W, 2) or (D, H, W, 3), not {shape}")
        row_size = math.prod(shape[1:-1])

        def read(rows: slice) -> Block:
            shift = real_array(field[rows], "the displacements").reshape(-1, ndim)
            places = np.arange(rows.start * row_size, rows.stop * row_size)
            source = np.column_stack(np.unravel_index(places, shape[:-1])[::-1]).astype(float)
            for bad in source[np.isinf(shift).any(axis=1)][:1]:
                where = ", ".join(f"{axis} = {value:.0f}" for axis, value in zip("xyz", bad, strict=False))
                raise InputError(f"the displacement at {where} is infinite; mark a missing pair with NaN")
            present = np.isnan(shift).sum(axis=1) == 0
            return Block(
                source, source + np.where(present[:, None], shift, 0.0), present.astype(float), places
            )

        return cls.split(read, shape[0], row_size, ndim, ranks, grid=shape[-2::-1])

    def sampled(self) -> "Pairs":
        """The sample alone, which needs no collective."""
        return Pairs([self.sample], Ranks(), self.ndim, self.grid)

    def compact(self) -> "Pairs":
        """A few pairs as one block with none missing; of many, the same."""
        return self.sampled() if self.count <= FEW else self

    def without(self, fold: int, folds: int) -> "Pairs":
        """The same, with every pair of one fold missing."""
        blocks = [Block(b.source, b.target, b.weight * (b.rows % folds != fold), b.rows) for b in self.blocks]
        return Pairs(blocks, self.team, self.ndim, self.grid)

    def digest(self) -> str:
        """A fingerprint of the data, the same on any number of ranks."""
        each = [
            hashlib.sha256(b.source.tobytes() + b.target.tobytes() + b.weight.tobytes()) for b in self.blocks
        ]
        mine = np.frombuffer(b"".join(part.digest() for part in each), np.uint8)
        return hashlib.sha256(self.team.allgather(mine).tobytes()).hexdigest()[:16]

    def _sample(self, present: list[Array]) -> Block:
        """About FEW pairs at most, chosen by the golden ratio so that they line up with no grid."""
        parts = [np.empty((0, 2 * self.ndim + 2))]
        for block, mask in zip(self.blocks, present, strict=True):
            part = block[mask & (block.rows * 0.6180339887498949 % 1 < FEW / self.count)]
            parts.append(np.column_stack([part.source, part.target, part.weight, part.rows]))
        table = self.team.allgather(np.concatenate(parts))
        source, target = (table[:, start : start + self.ndim].copy() for start in (0, self.ndim))
        return Block(source, target, table[:, -2].copy(), table[:, -1].astype(np.int64))


def team_size(blocks: int, ranks: int) -> int:
    """The most ranks that can share the blocks evenly. The teams then share the particles."""
    sizes = (size for size in range(1, ranks + 1) if ranks % size == 0)
    return max(size for size in sizes if blocks >= 0.9 * size * math.ceil(blocks / size))
