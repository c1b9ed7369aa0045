"""Figures laid out in inches, which draw in half the time of matplotlib's solved layouts."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpicpab.arrays import Array

SOURCE, TARGET, INK, ACCENT, ALARM = "#c0249c", "#128a3c", "#1f2933", "#1f63b5", "#d92d20"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.edgecolor": "#7b8794",
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "mpicpab",
}
PAGE = 11.6  # inches
_LEFT, _RIGHT, _BOTTOM, _TOP, _BAR = 0.75, 0.12, 0.48, 0.26, 0.9
_TALLEST = 5.2


def panels(aspects: Sequence[float], width: float = PAGE, bar: bool = False) -> list[Axes]:
    """A new figure's row of equally tall axes, from their heights over widths; then a colour bar's."""
    room = width - len(aspects) * (_LEFT + _RIGHT) - _BAR * bar
    height = min(room / sum(1 / aspect for aspect in aspects), _TALLEST)
    widths = [height / aspect for aspect in aspects]
    figure, left, made = Figure((width, height + _BOTTOM + _TOP)), (room - sum(widths)) / 2, []
    for each, margin in [(each, _LEFT) for each in widths] + [(0.13, 0.0)] * bar:
        place = np.array([left + margin, _BOTTOM, each, height]) / np.tile(figure.get_size_inches(), 2)
        made.append(figure.add_axes(tuple(place)))
        made[-1].locator_params(nbins=int(np.clip(1.3 * each, 2, 8)), axis="x")
        made[-1].locator_params(nbins=int(np.clip(2 * height, 2, 6)), axis="y")
        left += margin + each + _RIGHT
    return made


def strokes(axes: Axes, paths: Array, colour: str, width: float = 0.9, **style: Any) -> None:
    """Paths (n, points, 2) as one broken line, which is quicker and smaller than n lines."""
    broken = np.concatenate([paths, np.full((len(paths), 1, 2), np.nan)], axis=1).reshape(-1, 2)
    axes.plot(*broken.T, color=colour, linewidth=width, **style)


def dots(axes: Axes, points: Array, colour: str, size: float = 3.5, **style: Any) -> None:
    style = {"marker": "o", "markeredgecolor": "white", "markeredgewidth": size / 8, **style}
    axes.plot(*points.T, linestyle="", color=colour, markersize=size, **style)


def tag(axes: Axes, text: str, point: Array, colour: str) -> None:
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.8}
    axes.annotate(text, (point[0], point[1]), (6, 5), textcoords="offset points", color=colour, bbox=box)


def data_address(figure: Any, photograph: bool) -> str:
    """The figure as a data: URL of SVG, or of JPEG for a photograph, which SVG would hold as a huge PNG."""
    buffer = io.BytesIO()
    if photograph:
        figure.savefig(buffer, format="jpeg", dpi=170, pil_kwargs={"quality": 85, "subsampling": 0})
    else:
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", dpi=72, metadata=unsigned)
    kind = "jpeg" if photograph else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def styled() -> Any:
    return matplotlib.rc_context(STYLE)
