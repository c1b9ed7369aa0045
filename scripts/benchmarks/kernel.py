"""Transformations.

Fields are draws from the default prior with the `slide` boundary, each scaled so that its fastest vertex
covers 10% of the side. The peers flow the same fields; in 3D libcpab cuts a box into five tetrahedra, and
gets the same velocities at the vertices. Times are for one point, on one core. An error is the worst of 2,000
flows, as a share of the side, against the Runge-Kutta solver of the tests.

libcpab 0.1.3 from PyPI runs its torch fallback. Its C++, rebuilt at -O3, is about twice as fast, which
would halve these ratios. difw 0.0.31 runs its C++ as it installs itself; GCC 12 miscompiles that, so its
error here is not its method's.
"""

import contextlib
import io
import json
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import llvmlite.binding
import numpy as np

from mpicpab import Prior, Space
from mpicpab.arrays import Array
from scripts.benchmarks.harness import Row, best_times, duration, worker
from tests.cpab import oracle

CHECKED = 2000
REPEATS = 4  # fields that take turns where the work has one, since some are easier than others


def lattice(side: int, ndim: int) -> Array:
    return np.indices((side,) * ndim).reshape(ndim, -1)[::-1].T.copy() / (side - 1)


def scattered(count: int, ndim: int) -> Array:
    return np.random.default_rng(0).random((count, ndim))


@dataclass
class Work:
    name: str
    cells: tuple[int, ...]
    count: int  # of fields in one call
    points: Array
    goal: int = 0

    @cached_property
    def space(self) -> Space:
        return Space(self.cells, boundary="slide")

    @cached_property
    def thetas(self) -> Array:
        draws = Prior(self.space).sample(max(self.count, REPEATS))
        speeds = np.linalg.norm(self.space.vertex_velocities(draws), axis=2)
        return draws * 0.1 / speeds.max(axis=1, keepdims=True)

    def calls(self, function: Callable[[Any], object], thetas: Any) -> list[Callable[[], object]]:
        return [partial(function, thetas[k : k + self.count]) for k in range(0, len(thetas), self.count)]

    def ours(self) -> list[Callable[[], object]]:
        return self.calls(lambda thetas: self.space.transform(thetas, self.points), self.thetas)

    def each(self, times: list[float]) -> float:
        return sum(times) / len(self.thetas) / len(self.points)

    def error(self, moved: Array, fields: list[oracle.Field] | None = None) -> float:
        """Of the first fields' results, (REPEATS or more, n, ndim)."""
        fields = fields or [oracle.Field.of(self.space, theta) for theta in self.thetas[:8]]
        some = np.random.default_rng(1).permutation(len(self.points))[: CHECKED // len(fields)]
        errors = [moved[k][some] - field.flow(self.points[some]) for k, field in enumerate(fields)]
        return float(np.abs(errors).max())

    def our_error(self) -> float:
        return self.error(self.space.transform(self.thetas[:8], self.points))


def works() -> list[Work]:
    return [
        Work("2D, 4x4 cells, 1,000 fields x 256 scattered points", (4, 4), 1000, scattered(256, 2), 400),
        Work("2D, 4x4 cells, one field x a 512² grid", (4, 4), 1, lattice(512, 2), 700),
        Work("1D, 16 cells, 200 fields x 1,000 points", (16,), 200, lattice(1000, 1), 4),
        Work("3D, 3x3x3 cells, one field x a 32³ grid", (3, 3, 3), 1, lattice(32, 3), 100),
    ]


def fitted(work: Work, corners: Array, basis: Array) -> tuple[Any, list[oracle.Field]]:
    """A peer's parameters for the work's fields, and the first fields that they stand for.

    Its basis holds each cell's affine map, and `corners` is (n_cells, ndim + 1, ndim).
    """
    import torch

    ndim = work.space.ndim
    homogeneous = np.concatenate([corners, np.ones((*corners.shape[:2], 1))], axis=2)
    design = np.einsum("sck,sakd->scad", homogeneous, basis.reshape(len(corners), ndim, ndim + 1, -1))
    wanted = work.space.velocity(work.thetas, corners.reshape(-1, ndim)).reshape(len(work.thetas), -1)
    thetas = np.linalg.lstsq(design.reshape(wanted.shape[1], -1), wanted.T)[0].T
    fields = [oracle.Field(corners, design @ theta, work.cells) for theta in thetas[:8]]
    return torch.tensor(thetas, dtype=torch.float32).contiguous(), fields


def peer(work: Work) -> tuple[str, Callable[[Any], Array], Any, list[oracle.Field]]:
    """Its name, its map from parameters to (m, n, ndim), the parameters, and the fields."""
    import torch

    torch.set_num_threads(1)
    grid = torch.tensor(work.points.T, dtype=torch.float32).contiguous()
    if work.space.ndim == 1:
        from difw import Cpab

        line = Cpab(work.cells[0], backend="pytorch", basis="svd")
        cases = fitted(work, work.space.vertices[work.space.simplices], line.params.B.numpy())
        return "difw", lambda thetas: line.transform_grid(grid[0], thetas).numpy()[..., None], *cases
    from libcpab import Cpab

    box = Cpab(list(work.cells))
    cases = fitted(work, box.tesselation.verts[..., :-1], box.params.basis)
    return "libcpab", lambda thetas: box.transform_grid(grid, thetas).numpy().transpose(0, 2, 1), *cases


def beside_peer(work: Work) -> Row:
    with contextlib.redirect_stdout(io.StringIO()):
        name, transform, thetas, fields = peer(work)
    errors = f"{work.our_error():.0e}; {name} {work.error(transform(thetas[:8]), fields):.0e}"
    # The peers' time hardly depends on the field.
    *times, slow = best_times(*work.ours(), work.calls(transform, thetas)[0], rounds=4, seconds=0.05)
    fast, slow = work.each(times), slow / work.count / len(work.points)
    figure, goal = f"{slow / fast:,.0f}x", f"{work.goal}x"
    return Row(
        work.name, duration(fast), f"{name} {duration(slow)}", figure, errors, goal, slow >= work.goal * fast
    )


def alone() -> list[tuple[float, float]]:
    """Each work's time and error."""
    results = []
    for work in works():
        error = work.our_error()
        results.append((work.each(best_times(*work.ours(), rounds=10, seconds=0.01)), error))
    return results


def without_avx512() -> Iterator[Row]:
    features = llvmlite.binding.get_host_cpu_features().flatten()
    if "+avx512f" not in features:
        return
    setting = {"NUMBA_CPU_FEATURES": features.replace("+avx512", "-avx512")}
    off, on = np.min([(worker(__name__, env=setting), alone()) for _ in range(3)], axis=0).tolist()
    for work, (slow, error), (fast, _) in zip(works(), off, on, strict=True):
        cells = f"with it {duration(fast)}", f"{fast / slow:.2f} of the speed", f"{error:.0e}", "0.5"
        yield Row(f"AVX-512 off: {work.name}", duration(slow), *cells, 2 * fast >= slow)


def derivatives() -> Iterator[Row]:
    for work in (
        Work("1D, 16 cells, 1,000 points", (16,), 1, lattice(1000, 1)),
        Work("2D, 4x4 cells, 256 points", (4, 4), 1, scattered(256, 2)),
        Work("2D, 4x4 cells, a 512² grid", (4, 4), 1, lattice(512, 2)),
        Work("2D, 64x64 cells, a 256² grid", (64, 64), 1, lattice(256, 2)),
        Work("3D, 3x3x3 cells, a 32³ grid", (3, 3, 3), 1, lattice(32, 3)),
    ):
        space, points, theta = work.space, work.points, work.thetas[0]
        calls = [
            partial(space.transform, theta, points),
            partial(space.loss_and_gradient, theta, points, points),
            partial(space.linearise, theta, points),
        ]
        forward, gradient, matrix = (time / len(points) for time in best_times(*calls, seconds=0.03))
        beside = f"the flow {duration(forward)}; the sparse dT/dθ {duration(matrix)}"
        name, passes = f"Loss and gradient: {work.name}, {space.dim:,} parameters", gradient / forward
        yield Row(name, duration(gradient), beside, f"{passes:.1f} flows", "", "5 flows", passes <= 5)


def fixed_costs() -> Iterator[Row]:
    work = works()[0]
    (time,) = best_times(partial(work.space.transform, work.thetas[0], work.points[:1]))
    yield Row("`transform` of one point, from Python", duration(time), goal="20 µs", met=time < 20e-6)
    for name, cells, boundaries in (
        ("64x64", (64, 64), ("free", "slide", "fixed", "paper")),
        ("12x12x12", (12, 12, 12), ("free", "slide")),
    ):
        for kind, preserving in (("", False), ("volume-preserving ", True)):
            builds = [partial(Space, cells, None, boundary, preserving) for boundary in boundaries]
            time = max(best_times(*builds, rounds=2, seconds=0.01))
            yield Row(
                f"Building a {kind}{name} `Space`, slowest boundary", duration(time), goal="1 s", met=time < 1
            )


def peak_memory(call: Callable[[], object]) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def ten_times() -> Iterator[Row]:
    work = works()[0]
    for method in ("transform", "jacobian", "linearise"):
        calls = [
            partial(getattr(work.space, method), work.thetas[0], scattered(n, 2)) for n in (10**4, 10**5)
        ]
        (few, many), (small, large) = best_times(*calls, seconds=0.03), map(peak_memory, calls)
        figure, met = (
            f"{many / few:.1f}x the time, {large / small:.1f}x the memory",
            max(many / few, large / small) <= 12,
        )
        yield Row(
            f"`{method}`, all of 100,000 points",
            duration(many),
            f"10,000: {duration(few)}",
            figure,
            "",
            "12x",
            met,
        )


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="torch|libcpab")
    yield from map(beside_peer, works())
    yield from without_avx512()
    yield from derivatives()
    yield from fixed_costs()
    yield from ten_times()


if __name__ == "__main__":
    print(json.dumps(alone()))
