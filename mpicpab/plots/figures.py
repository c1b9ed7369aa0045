"""Which figures a scene has, and each as the page holds it."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes

from mpicpab.parallel.ranks import Ranks
from mpicpab.plots import lines, planes
from mpicpab.plots.canvas import PAGE, data_address, panels, styled
from mpicpab.plots.dealing import dealt
from mpicpab.plots.scene import Scene
from mpicpab.plots.traces import diagnostics

_OVERLAYS, _MAPS = ("before", "after"), ("jacobian", "uncertainty")


def figures(scene: Scene, ranks: Ranks) -> dict[str, str]:
    """Each figure's name and data: URL."""
    names = [
        *_OVERLAYS,
        "grid",
        "jacobian",
        *["uncertainty", "ellipses"] * scene.posterior.has_error_bars,
        "residuals",
    ]
    tasks: dict[str, Callable[[], str]] = {name: partial(_of_views, scene, name) for name in names}
    if drawers := diagnostics(scene.posterior):
        tasks["diagnostics"] = partial(_of_panels, drawers)
    with styled():
        return dict(zip(tasks, dealt(ranks, list(tasks.values())), strict=True))


def draw(scene: Scene, name: str, row: list[Axes]) -> None:
    """A panel for each view, and a colour bar if the row has axes to spare."""
    module = planes if scene.posterior.ndim > 1 else lines
    for axes, survey in zip(row, scene.surveys, strict=False):
        module.frame(axes, survey.view)
        bar = getattr(module, name)(axes, scene, survey)
    if len(row) > len(scene.surveys):
        axes.figure.colorbar(cax=row[-1], **bar)


def _of_views(scene: Scene, name: str) -> str:
    ndim = scene.posterior.ndim
    row = panels([view.aspect for view in scene.views], PAGE / (1 + (ndim == 2)), ndim > 1 and name in _MAPS)
    draw(scene, name, row)
    return data_address(row[0].figure, photograph=ndim > 1 and bool(scene.images) and name in _OVERLAYS)


def _of_panels(drawers: list[Callable[[Axes], None]]) -> str:
    row = panels([max(0.21 * len(drawers), 0.25)] * len(drawers))
    for axes, drawer in zip(row, drawers, strict=True):
        drawer(axes)
    return data_address(row[0].figure, photograph=False)
