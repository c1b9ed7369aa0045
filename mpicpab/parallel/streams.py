"""Random numbers keyed by (seed, purpose, step, row), so that no result depends on who draws a row.

Each row is a SplitMix64 sequence that starts at a hash of its key. Normals come from a ziggurat.
"""

import math
import zlib

import numpy as np

from mpicpab.arrays import Array
from mpicpab.jit import inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LAYERS = 256
_TAIL = 3.6541528853610088  # where the tail starts, for 256 layers of equal area


class Streams:
    def __init__(self, seed: int) -> None:
        self.seed = np.uint64(seed % 2**64)

    def normal(self, purpose: str, step: int, rows: slice, width: int) -> Array:
        """Standard normals, (rows, width)."""
        return self._draw(purpose, step, rows, width, True)

    def uniform(self, purpose: str, step: int, rows: slice, width: int) -> Array:
        """Uniforms strictly between 0 and 1, (rows, width)."""
        return self._draw(purpose, step, rows, width, False)

    def _draw(self, purpose: str, step: int, rows: slice, width: int, normal: bool) -> Array:
        out = np.empty((rows.stop - rows.start, width))
        _fill(self.seed, zlib.crc32(purpose.encode(), normal), step, rows.start, normal, out)
        return out


def _layer_edges() -> Array:
    """The right edge of each layer under exp(-x^2 / 2), from the base up."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


@inline
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def _unit(bits: np.uint64) -> float:
    return float(np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inline
def _normal(bits: np.uint64) -> float:
    """The rare rejections draw from a hash of `bits`, so every normal takes one place in its row."""
    while True:
        layer = bits & np.uint64(_LAYERS - 1)
        above = layer + np.uint64(1)
        x = (2 * _unit(bits) - 1) * _EDGES[layer]
        if abs(x) < _EDGES[above]:
            return x
        bits = _mix(bits + _GOLDEN)
        while layer == 0:
            excess = -math.log(_unit(bits)) / _TAIL
            bits = _mix(bits + _GOLDEN)
            if -2 * math.log(_unit(bits)) > excess * excess:
                return math.copysign(_TAIL + excess, x)
            bits = _mix(bits + _GOLDEN)
        if _HEIGHTS[layer] + _unit(bits) * (_HEIGHTS[above] - _HEIGHTS[layer]) < math.exp(-0.5 * x * x):
            return x
        bits = _mix(bits + _GOLDEN)


@kernel(fastmath=False)
def _fill(seed: np.uint64, purpose: int, step: int, first_row: int, normal: bool, out: Array) -> None:
    key = _mix(_mix(_mix(seed + _GOLDEN) + np.uint64(purpose)) + np.uint64(step))
    for i in range(out.shape[0]):
        state = _mix(key + _GOLDEN * np.uint64(first_row + i))
        for j in range(out.shape[1]):
            state += _GOLDEN
            out[i, j] = _normal(_mix(state)) if normal else _unit(_mix(state))
