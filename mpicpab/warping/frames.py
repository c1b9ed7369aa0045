"""The two frames of a warp: which way it goes, and where the input's and the output's pixels lie."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.interpolate import lattice
from mpicpab.cpab.pixels import Raster, scaling
from mpicpab.errors import InputError
from mpicpab.warping.options import WarpOptions

if TYPE_CHECKING:
    from mpicpab.inference.posterior import Posterior

_SLACK = 0.02  # of a side: landmarks this little off the input's pixels are no reason for another size
_OUTLINE = 17  # points an axis that trace the warped image
_MAX_LANDMARKS = 10_000


@dataclass(frozen=True)
class Direction:
    """A posterior seen from the input's frame: `push` goes to the output's frame and `pull` comes back."""

    posterior: "Posterior"
    inverse: bool

    @property
    def ndim(self) -> int:
        return self.posterior.ndim

    @property
    def frames(self) -> str:
        return "target's frame to the source's" if self.inverse else "source's frame to the target's"

    @property
    def landmarks(self) -> Array:
        """Those in the input's frame, thinned if there are very many."""
        points = self.posterior.target if self.inverse else self.posterior.source
        return points[:: len(points) // _MAX_LANDMARKS + 1]

    def push(self, points: Array) -> Array:
        return self.posterior.transform(points, inverse=self.inverse)

    def pull(self, points: Array) -> Array:
        return self.posterior.transform(points, inverse=not self.inverse)

    def moments(self, points: Array, noise: bool) -> tuple[Array, Array]:
        return self.posterior.moments(points, noise=noise, inverse=self.inverse)

    def need_error_bars(self, flag: str) -> None:
        if not self.posterior.has_error_bars:
            raise InputError(
                f"{flag} needs error bars, and this result is a point estimate; fit with --method smc"
            )


def placed(raster: Raster, options: WarpOptions, output: bool = False) -> Raster:
    """The raster with the scale, spacing and origin that the flags give the input, or the output alone."""
    scale, spacing, origin = options.placement(raster.ndim, output)
    if not (scale or spacing or origin):
        return raster
    affine = raster.affine.copy()
    if spacing:
        affine[:-1, :-1] *= spacing / raster.spacing
    if scale:  # a thumbnail shares its image's outer edges, which are half a pixel from the first centre
        affine = scaling(1 / np.array(scale), 0.5 / np.array(scale) - 0.5)
    if origin:
        affine[:-1, -1] = origin
    return Raster(raster.shape, affine)


@dataclass(frozen=True)
class Rasters:
    """The input's and the output's pixels: in the landmarks' frames, and as their files place them."""

    source: Raster
    out: Raster
    source_file: Raster
    out_file: Raster

    def pull(self, direction: Direction, pixels: Array) -> Array:
        """The input's pixel that each of the output's shows."""
        return self.source.to_pixels(direction.pull(self.out.to_world(pixels)))


def rasters_for(given: Raster, like: Raster | None, direction: Direction, options: WarpOptions) -> Rasters:
    """From the rasters that the input's file and that of `--like` state."""
    source, model = placed(given, options), like or given
    # A file that knows its own geometry is not overridden by the flags that supply the input's.
    start = like if like and like.stated is not None and not options.scale else placed(model, options)
    out = placed(start, options, output=True) if like else _own_raster(source, direction, options)
    if not options.scale:
        return Rasters(source, out, source, out)
    # A thumbnail's pixels are no unit for a file, which keeps the geometry of its model.
    change = np.linalg.solve(start.affine, out.affine)
    same = np.allclose(change, np.eye(out.ndim + 1))
    return Rasters(source, out, given, Raster(out.shape, model.stated if same else model.affine @ change))


def _own_raster(source: Raster, direction: Direction, options: WarpOptions) -> Raster:
    raster = placed(source, options, output=True)
    if size := options.per_axis("size", source.ndim):
        return Raster(size[::-1], raster.stated)
    size = np.maximum(np.rint(source.size * source.spacing / raster.spacing), 1)
    return _covering(_sized(size, raster.stated), source, direction, options)


def _covering(raster: Raster, image: Raster, direction: Direction, options: WarpOptions) -> Raster:
    """`raster` if the image's landmarks land on it, and otherwise one that holds the warped image."""
    outline = lattice((0,) * image.ndim, (_OUTLINE,) * image.ndim) / (_OUTLINE - 1) * (image.size - 1)
    reached = direction.push(image.to_world(outline))
    landmarks = direction.landmarks[image.holds(direction.landmarks)]
    landed = direction.push(landmarks) if len(landmarks) else reached
    if raster.holds(landed, _SLACK).all():
        return raster
    reached = raster.to_pixels(reached)
    # An image that starts at zero should lie on top of the other, unless most of it would be lost.
    anchored = not image.origin.any() or options.scale
    movable = not anchored or np.median(raster.to_pixels(landed), axis=0).min() < 0
    low = np.floor(reached.min(axis=0)) * (movable and not options.out_origin)
    affine = raster.affine @ scaling(np.ones(image.ndim), low) if low.any() else raster.stated
    return _sized(np.maximum(np.ceil(reached.max(axis=0)) - low + 1, 1), affine)


def _sized(size: Array, affine: Array | None) -> Raster:
    return Raster(tuple(int(min(n, 2**62)) for n in size[::-1]), affine)


def describe(raster: Raster) -> str:
    def listed(numbers: Array, between: str) -> str:
        return between.join(f"{number + 0:.6g}" for number in numbers)

    size = " x ".join(map(str, raster.size))
    if raster.stated is None:
        return size
    return f"{size}, spacing {listed(raster.spacing, ' x ')}, origin ({listed(raster.origin, ', ')})"
