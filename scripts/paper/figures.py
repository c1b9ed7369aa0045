"""The paper's figures, drawn from our own fields and fits."""

import numpy as np
from matplotlib.figure import Figure

from mpicpab import Prior, Space
from mpicpab.inference.paper import SIDE
from mpicpab.inference.posterior import Posterior
from mpicpab.plots.canvas import ACCENT, INK, SOURCE, TARGET, dots, strokes
from mpicpab.plots.traces import trace
from mpicpab.plots.views import spanning
from scripts.paper.fits import error

TRACES = (
    ("gd", "log_posterior"),
    ("metropolis", "log_likelihood"),
    ("metropolis", "log_prior"),
    ("pf", "log_posterior"),
)


def all_of(runs: dict[str, Posterior]) -> dict[str, Figure]:
    return {
        "field": field(),
        "tessellation": tessellation(runs["smc"]),
        "image": image(runs["smc"]),
        "fits": fits(runs),
        "traces": traces(runs),
    }


def field() -> Figure:
    """A field on five intervals, the paths of its flow, and the map that they end in."""
    space, x, times = Space(5, boundary="slide"), np.linspace(0, 1, 201), np.linspace(0, 1, 41)
    theta = Prior(space, amplitude=0.25, length=0.2).sample(1, seed=3)[0]
    figure = Figure((11, 3.4), layout="constrained")
    velocity, flow, warp = figure.subplots(1, 3)
    velocity.plot(space.vertices, space.vertex_velocities(theta), "o-", color=ACCENT)
    velocity.axhline(0, color=INK, linewidth=0.6)
    velocity.set(title="The velocity field", xlabel="x", ylabel="v(x)")
    flow.plot([space.transform(theta, x[::8], t)[:, 0] for t in times], times, color=ACCENT, linewidth=0.9)
    flow.set(title="Its flow", xlabel="x", ylabel="time")
    warp.plot(x, x, color=INK, linewidth=0.6)
    warp.plot(x, space.transform(theta, x), color=ACCENT)
    warp.set(title="The map at time 1", xlabel="x", ylabel="T(x)")
    return figure


def tessellation(run: Posterior) -> Figure:
    space = run.space
    figure, (cells, arrows) = _squares(2)
    for axes in (cells, arrows):
        axes.triplot(*space.vertices.T, space.simplices, color=INK, linewidth=0.6)
    dots(cells, space.vertices, ACCENT, 6)
    cells.set_title(f"{len(space.simplices)} triangles, {space.dim} parameters")
    points = spanning(space.bounds, 25)
    to_scale = {"angles": "xy", "scale_units": "xy", "scale": 1}
    arrows.quiver(*points.T, *space.velocity(run.truth, points).T, color=ACCENT, width=0.003, **to_scale)
    arrows.set_title("The true velocity field")
    return figure


def image(run: Posterior) -> Figure:
    y, x = np.indices((SIDE, SIDE)) / SIDE
    light = 0.6 + 0.4 * ((x * 16 // 1 + y * 16 // 1) % 2)
    chart = (255 * light[..., None] * np.dstack([0.3 + 0.7 * x, 0.3 + 0.7 * y, 1 - 0.6 * x])).astype(np.uint8)
    pictures = {
        "A test chart": chart,
        "Warped by the true field": run.space.warp(run.truth, chart, fill=255),
        "Warped by the fit of smc": run.warp(chart, fill=255),
    }
    figure, row = _squares(len(pictures))
    for axes, (title, picture) in zip(row, pictures.items(), strict=True):
        axes.imshow(picture)
        axes.set_title(title)
    return figure


def fits(runs: dict[str, Posterior]) -> Figure:
    first = runs["smc"]
    moved = {"Before": first.source} | {
        f"{method}: {error(run):.2f} px from the truth": run.transform(run.source)
        for method, run in runs.items()
    }
    figure, row = _squares(len(moved), columns=3)
    for axes, (title, points) in zip(row, moved.items(), strict=True):
        strokes(axes, np.stack([points, first.target], axis=1), INK, 0.5)
        dots(axes, first.target, TARGET, 6, markerfacecolor="none", markeredgecolor=TARGET, label="targets")
        dots(axes, points, SOURCE, 3, markeredgewidth=0, label="sources, as the fit moves them")
        axes.set_title(title)
    figure.legend(*row[0].get_legend_handles_labels(), loc="center", bbox_to_anchor=(0.84, 0.25))
    return figure


def traces(runs: dict[str, Posterior]) -> Figure:
    figure = Figure((11, 6), layout="constrained")
    for axes, (method, name) in zip(figure.subplots(2, 2).flat, TRACES, strict=True):
        trace(runs[method], name, axes)
        axes.set_title(f"{method}: {axes.get_title()}")
    return figure


def _squares(count: int, columns: int | None = None) -> tuple[Figure, list]:
    """Axes on the paper's domain, with y downwards."""
    columns, limits = columns or count, (-0.1 * SIDE, 1.1 * SIDE)
    rows = -(-count // columns)
    figure = Figure((4 * columns, 4 * rows), layout="constrained")
    style = {"xlim": limits, "ylim": limits[::-1], "aspect": "equal"}
    return figure, [figure.add_subplot(rows, columns, i + 1, **style) for i in range(count)]
