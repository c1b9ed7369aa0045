"""The panels of a 2D report, and of each slice of a 3D one. Each draws one survey of a scene."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import FuncFormatter

from mpicpab.arrays import Array
from mpicpab.plots.canvas import ACCENT, ALARM, INK, SOURCE, TARGET, dots, strokes, tag
from mpicpab.plots.scene import ELLIPSES, Scene, Survey
from mpicpab.plots.views import View

RADIUS = math.sqrt(-2 * math.log(0.1))  # of the ellipse that holds 90% of a Gaussian
_LINES = 24


def frame(axes: Axes, view: View, titled: bool = True) -> None:
    """y runs down the page, as in an image, and z up it."""
    across, along = view.limits
    names = ["xyz"[axis] for axis in view.axes]
    axes.set(xlim=across, ylim=along[:: -1 if names[1] == "y" else 1], xlabel=names[0], ylabel=names[1])
    axes.set_title("".join(f"{'xyz'[axis]} = {view.at[axis]:.5g}" for axis in view.hidden if titled))


def before(axes: Axes, scene: Scene, survey: Survey) -> None:
    _overlay(axes, scene, survey.view, lambda points, inverse=False: points)
    if not scene.images:
        frame(axes, survey.view.holding(scene.posterior.space.bounds.T), titled=False)


def after(axes: Axes, scene: Scene, survey: Survey) -> None:
    _overlay(axes, scene, survey.view, scene.posterior.transform)


def _overlay(axes: Axes, scene: Scene, view: View, transform: Any) -> None:
    """Magenta ink for the source and green for the target, so that where they agree is grey."""
    posterior, pairs = scene.posterior, scene.marked
    if scene.images:
        nodes = view.nodes(round(820 / math.sqrt(len(scene.views))))
        source = scene.images[0].at(transform(nodes.reshape(-1, posterior.ndim), inverse=True))
        target = scene.images[1].at(nodes)
        inks = np.dstack([target, source.reshape(target.shape), target])
        colours = 255 - (inks - inks // 5)  # never so dark as to hide the lines
        _image(axes, view, colours, interpolation="nearest")
        pairs = pairs[view.near(posterior.target[pairs])] if scene.all_marked else pairs[:0]
    ends = np.stack([transform(posterior.source[pairs]), posterior.target[pairs]], axis=1)[..., view.axes]
    if not scene.images:
        axes.set_title("")
    strokes(axes, ends, INK, 0.6)
    dots(axes, ends[:, 1], TARGET, 5 if scene.all_marked else 4)
    dots(axes, ends[:, 0], SOURCE, 3.5 if scene.all_marked else 2.5)


def grid(axes: Axes, scene: Scene, survey: Survey) -> None:
    """Level lines of the source's coordinates, which on a slice are where its grid's planes cut it."""
    sources, targets = survey.sources, survey.targets[..., survey.view.axes]
    spans = np.ptp(sources, axis=(0, 1))
    for axis in np.argsort(spans)[-2:]:
        levels = np.arange(sources[..., axis].min(), sources[..., axis].max(), spans.max() / _LINES)[1:]
        if len(levels):
            axes.contour(
                *targets.T, sources[..., axis].T, levels, colors=ACCENT, linewidths=0.7, linestyles="-"
            )
    _landmarks(axes, scene, survey.view)


def jacobian(axes: Axes, scene: Scene, survey: Survey) -> Any:
    reach = max(abs(np.log(each.stretch / scene.zoom)).max() for each in scene.surveys)
    reach, logs = max(reach, 0.03), np.log(survey.stretch / scene.zoom)
    image = _image(axes, survey.view, logs, cmap="RdBu_r", vmin=-reach, vmax=reach)
    _landmarks(axes, scene, survey.view)
    labels = FuncFormatter(lambda log, _: f"{abs(scene.zoom) * math.exp(log):.3g}")
    return {"mappable": image, "ticks": np.linspace(-reach, reach, 5), "format": labels}


def uncertainty(axes: Axes, scene: Scene, survey: Survey) -> Any:
    top = max(each.sd.max() for each in scene.surveys)
    least = min(top / 2, *(each.sd.min() for each in scene.surveys))
    # By a root, or the large errors far from the landmarks would leave one colour for the rest.
    image = _image(axes, survey.view, survey.sd, cmap="YlOrBr", norm=PowerNorm(0.6, least, top))
    _landmarks(axes, scene, survey.view)
    for letter, place in zip("ABC", scene.places, strict=False):
        dots(axes, place.target[None, survey.view.axes], ACCENT, 13, marker="*", markeredgewidth=0.7)
        tag(axes, letter, place.target[survey.view.axes], ACCENT)
    return {"mappable": image}


def ellipses(axes: Axes, scene: Scene, survey: Survey) -> None:
    shown, step = survey.view.axes, max(survey.sd.shape) // ELLIPSES
    some = (slice(step // 2, None, step),) * 2
    centres = survey.centres[some][..., shown].reshape(-1, 2)
    covariance = survey.covariance[some][..., shown, :][..., shown].reshape(-1, 2, 2)
    strokes(axes, outlines(centres, covariance * scene.ellipse_magnification**2), ACCENT)
    _landmarks(axes, scene, survey.view)


def outlines(centres: Array, covariance: Array) -> Array:
    """The 90% ellipses (n, points, 2) of Gaussians."""
    variances, directions = np.linalg.eigh(covariance)
    angles = np.linspace(0, 2 * np.pi, 33)
    circle = RADIUS * np.column_stack([np.cos(angles), np.sin(angles)])
    return centres[:, None] + (circle * np.sqrt(variances.clip(0))[:, None]) @ directions.swapaxes(1, 2)


def residuals(axes: Axes, scene: Scene, survey: Survey) -> None:
    posterior, shown = scene.posterior, survey.view.axes
    axes.set_title("")
    for pairs, colour in ((scene.marked, INK), (scene.tagged, ALARM)):
        targets, misses = posterior.target[pairs][:, shown], posterior.residuals[pairs][:, shown]
        strokes(axes, np.stack([targets, targets - scene.residual_magnification * misses], axis=1), colour)
        dots(axes, targets, colour)
    for pair in scene.tagged if scene.has_rows else ():
        tag(axes, str(pair + 1), posterior.target[pair, shown], ALARM)


def _landmarks(axes: Axes, scene: Scene, view: View) -> None:
    if scene.all_marked:
        targets = scene.posterior.target
        dots(axes, targets[view.near(targets)][:, view.axes], INK)


def _image(axes: Axes, view: View, values: Array, **style: Any) -> Any:
    """Values at the view's nodes, which are the centres of pixels."""
    half = view.sides / (np.array(values.shape[1::-1]) - 1) / 2
    extent = tuple((view.limits + np.outer(half, [-1, 1])).ravel())
    style = {"interpolation": "bilinear"} | style
    return axes.imshow(values, extent=extent, origin="lower", aspect="auto", **style)
