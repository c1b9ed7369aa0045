"""What is to be fitted: pairs that have passed their checks, and options with every default settled."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpicpab.arrays import Array, real_array
from mpicpab.errors import InputError
from mpicpab.inference.limits import check_grid
from mpicpab.inference.options import FitOptions
from mpicpab.inference.pairs import Block, Pairs
from mpicpab.parallel.ranks import Ranks

_DEFAULTS = {"boundary": "free", "affine": True, "noise": "student"}
_FLAT = 1e-6  # points this much thinner than they are long are on a line or a plane
_RANGE = 1e75  # the largest coordinate, and one over the least extent, whose fourth powers float64 holds


@dataclass(frozen=True)
class Problem:
    pairs: Pairs
    options: FitOptions
    digest: str  # a fingerprint of the pairs
    shown: Block  # the pairs that the result keeps: all, if every rank was given all
    names: list[str] | None = None
    uncertainty: Array | None = None
    truth: Array | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """The options, as a file gives them back."""
        return json.loads(json.dumps(asdict(self.options)))

    def difference(self, digest: str, settings: dict[str, Any]) -> str:
        """How an earlier run's data or options differ from these; empty if they do not."""
        changes = [
            f"{name.replace('_', '-')} was {_shown(settings.get(name))} and is now {_shown(value)}"
            for name, value in self.settings.items()
            if settings.get(name) != value
        ]
        return "; ".join(["the pairs differ"] * (digest != self.digest) + changes)


def of_points(
    source: ArrayLike,
    target: ArrayLike,
    options: FitOptions,
    ranks: Ranks,
    uncertainty: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    local: bool = False,
) -> Problem:
    """Every rank passes all the pairs, or with `local` its own slice of them."""
    with ranks.together():
        source, target, spread = _arrays(source, target, uncertainty)
        if names is not None and (local or len(names) != len(source)):
            raise InputError(f"names must be one for each of the {len(source)} pairs, and cannot be local")
    holders = ranks if local else Ranks()
    shapes = holders.allgather(np.array([source.shape]))
    if np.ptp(shapes[:, 1]):
        raise InputError("the ranks' slices have different numbers of coordinates")
    rows = shapes[: holders.rank, 0].sum() + np.arange(len(source))
    with ranks.together():
        _check_values(source, target, spread, rows)

    # Only the ratios of the uncertainties count, since people misjudge their scale. That is learned.
    typical = np.exp(holders.sum(np.log(spread).sum()) / max(shapes[:, 0].sum(), 1))
    block = Block(source, target, (typical / spread) ** 2, rows)
    if local:
        return of_pairs(Pairs.of_slices(block, ranks), options)
    _check_distinct(block)
    problem = of_pairs(Pairs.of_points(block, ranks), options)
    names = None if names is None else list(map(str, names))
    return replace(problem, shown=block, names=names, uncertainty=None if uncertainty is None else spread)


def of_pairs(pairs: Pairs, options: FitOptions) -> Problem:
    options = with_defaults(options, _DEFAULTS)
    for name, value in (("cells", options.cells), ("bounds", options.bounds)):
        if value and len(value) != pairs.ndim:
            raise InputError(f"{name} is given for {len(value)} axes, but the points have {pairs.ndim}")
    if options.volume_preserving and pairs.ndim == 1:
        raise InputError("volume-preserving is for 2D and 3D: on a line such a flow can only shift")
    check_grid(options)
    _check_spread(pairs, options)
    return Problem(pairs.compact(), options, pairs.digest(), pairs.sample)


def with_defaults(options: FitOptions, defaults: dict[str, Any]) -> FitOptions:
    return replace(
        options, **{name: value for name, value in defaults.items() if getattr(options, name) is None}
    )


def _arrays(
    source: ArrayLike, target: ArrayLike, uncertainty: ArrayLike | None
) -> tuple[Array, Array, Array]:
    source, target = (np.array(real_array(*each)) for each in ((source, "source"), (target, "target")))
    source, target = (points[:, None] if points.ndim == 1 else points for points in (source, target))
    if source.shape != target.shape or source.shape[1:] not in ((1,), (2,), (3,)):
        raise InputError(
            f"source and target must both have the shape (n, 1), (n, 2) or (n, 3), "
            f"not {source.shape} and {target.shape}"
        )
    spread = np.ones(len(source)) if uncertainty is None else np.array(real_array(uncertainty, "uncertainty"))
    if spread.shape != (len(source),):
        raise InputError(f"uncertainty must have the shape ({len(source)},), not {spread.shape}")
    return source, target, spread


def _check_values(source: Array, target: Array, spread: Array, rows: Array) -> None:
    for name, points in (("source", source), ("target", target)):
        for i in np.flatnonzero(~(abs(points) < _RANGE).all(axis=1))[:1]:
            raise InputError(
                f"the {name} in row {rows[i] + 1} (counting from 1) must be finite and under {_RANGE:g}, "
                f"not {points[i].tolist()}"
            )
    for i in np.flatnonzero(~((spread > 1 / _RANGE) & (spread < _RANGE)))[:1]:
        raise InputError(
            f"the uncertainty in row {rows[i] + 1} (counting from 1) must be finite and above zero"
        )


def _check_distinct(block: Block) -> None:
    """A pair given twice would count twice, and pass for proof that there is no noise."""
    table = np.hstack([block.source, block.target])
    order = np.argsort(table @ np.sqrt([2, 3, 5, 7, 11, 13][: table.shape[1]]), kind="stable")
    repeats = np.flatnonzero((table[order[1:]] == table[order[:-1]]).all(axis=1))
    if len(repeats):
        first, second = sorted(order[repeats[0] : repeats[0] + 2] + 1)
        more = f", and {len(repeats) - 1} more are duplicates" * (len(repeats) > 1)
        raise InputError(
            f"rows {first} and {second} (counting from 1) are the same pair{more}; remove the duplicate"
        )


def _check_spread(pairs: Pairs, options: FitOptions) -> None:
    ndim = pairs.ndim
    source, least = pairs.sample.source, ndim + 2 if options.affine else 1
    if pairs.count < least:
        raise InputError(f"a fit in {ndim}D needs at least {least} pairs, and {pairs.count} are too few")
    if options.bounds:
        low, high = np.transpose(options.bounds)
        if (inside := np.all((low <= source) & (source <= high), axis=1).sum()) < least:
            raise InputError(
                f"the bounds hold {inside} of the source points; they are X0 X1 Y0 Y1, in its units"
            )
    elif not pairs.grid and np.ptp(source, axis=0).max() < 1 / _RANGE:
        raise InputError("the source points are all in one place, so they need bounds")
    for name, points in (("source", source), ("target", pairs.sample.target)) if options.affine else ():
        distance = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        near = points[distance <= 100 * np.median(distance)]  # one wild point makes all others look flat
        if (rank := max(_rank(points), _rank(near))) < ndim:
            shape = ("all in one place", "collinear", "coplanar")[rank]
            raise InputError(
                f"the {name} points are {shape}, so they cannot fix a {ndim}D map; add points elsewhere"
            )


def _rank(points: Array) -> int:
    sizes = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return int(np.sum(sizes > max(_FLAT * sizes[0], 1e-13 * abs(points).max(), 1 / _RANGE)))


def _shown(value: Any) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) < 60 else f"{text[:56]} ..."
