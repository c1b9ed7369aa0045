"""Which rows of the vectors each rank holds, and the ways between whole arrays and those rows."""

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array, real_array
from mpicpab.errors import InputError
from mpicpab.parallel.ranks import Ranks
from mpicpab.parallel.streams import Streams

DENSE_LIMIT = 2_000  # the most unknowns for which any rank may form a d x d array of its own accord
_MAGNITUDE = 1e60  # squares of quotients of such numbers still fit in a float


class TooLarge(InputError):
    """The request needs dense algebra, and there are too many unknowns for that."""


class Layout:
    """Rank i holds the next `counts[i]` rows. With `local`, callers too deal in their own rows only."""

    def __init__(self, ranks: Ranks, counts: Array, local: bool = False) -> None:
        self.ranks, self.counts, self.local = ranks, counts, local
        self.size = int(counts.sum())
        self.count = int(counts[ranks.rank])
        start = int(counts[: ranks.rank].sum())
        self.rows = slice(start, start + self.count)
        self.is_small = self.size <= DENSE_LIMIT

    def take(self, values: ArrayLike, name: str, block: bool = False) -> Array:
        """This rank's rows, (count, k), of a caller's vector or, if allowed, (d, k) block."""
        expected = self.count if self.local else self.size
        with self.ranks.together():
            array = real_array(values, name)
            if array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] != 1 and not block):
                raise InputError(f"{name} must be a vector, not of shape {array.shape}")
            if len(array) != expected:
                raise InputError(f"{name} has {len(array):,} entries, but the matrix has {expected:,} rows")
        array = array[:, None] if array.ndim == 1 else array
        array = array if self.local else array[self.rows]
        self.check_entries(array, name)
        return array

    def give(self, rows: Array) -> Array:
        """The inverse of `take`."""
        return rows if self.local else self.whole(rows)

    def whole(self, rows: Array) -> Array:
        return self.ranks.allgather(rows, self.counts)

    def check_entries(self, values: Array, name: str) -> None:
        largest = np.maximum(values.max(initial=0.0), -values.min(initial=0.0))
        largest = float(self.ranks.max(largest if np.isfinite(largest) else np.inf))
        if largest == np.inf:
            raise InputError(f"{name} holds NaN or infinity")
        if largest and not 1 / _MAGNITUDE <= largest <= _MAGNITUDE:
            raise InputError(
                f"the largest entry of {name} is {largest:.1e}; "
                f"rescale it to between {1 / _MAGNITUDE:.0e} and {_MAGNITUDE:.0e}"
            )

    def inner(self, *pairs: tuple[Array, Array]) -> Array:
        """The inner products of the columns of each pair of blocks, (pairs, k), in one reduction."""
        return self.ranks.sum([_column_dots(left, right) for left, right in pairs])

    def norms(self, block: Array) -> Array:
        return np.sqrt(self.inner((block, block))[0])

    def anywhere(self, condition: ArrayLike) -> bool:
        return bool(self.ranks.max(int(np.any(condition))))

    def noise(self, purpose: str, columns: int = 1, step: int = 0) -> Array:
        """A block with no structure, for work whose result should not depend on the caller's seed."""
        return Streams(0).normal(purpose, step, self.rows, columns)

    def identity(self, purpose: str) -> Array:
        """This rank's rows of the identity, from which all dense algebra starts."""
        self.require_small(purpose)
        return np.eye(self.count, self.size, self.rows.start)

    def require_small(self, purpose: str) -> None:
        if not self.is_small:
            raise TooLarge(
                f"dense algebra is needed for {purpose}, which is limited to {DENSE_LIMIT:,} unknowns; "
                f"this system has {self.size:,}"
            )


def _column_dots(left: Array, right: Array) -> Array:
    return left[:, 0] @ right if left.shape[1] == 1 else np.einsum("ij,ij->j", left, right)
