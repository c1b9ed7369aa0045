"""Make the README's picture: the report's panels, for a made-up specimen and 45 noisy landmarks."""

import argparse
import io
from pathlib import Path

import numpy as np
import PIL.Image
from matplotlib.figure import Figure
from scipy import cluster, ndimage, optimize, spatial

import mpicpab
from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Raster
from mpicpab.plots.canvas import styled
from mpicpab.plots.figures import draw
from mpicpab.plots.scene import scene_of
from mpicpab.plots.thumbnails import Thumbnail, ink_of

SIDE = 600
PANELS = {
    "before": "Source and target",
    "after": "The source, warped",
    "grid": "A warp that cannot fold",
    "uncertainty": "Its error, and where to click next",
}


def pixels() -> Array:
    return np.indices((SIDE, SIDE))[::-1].reshape(2, -1).T.astype(float)


def specimen(rng: np.random.Generator) -> tuple[Array, Array]:
    """An image of a lobe of cells, and the corners where their walls meet."""
    centres = rng.uniform(0, SIDE, (150, 2))
    centres = cluster.vq.kmeans2(pixels()[::7], centres, 3, minit="matrix")[0]  # evens out the cells
    x, y = (centres / SIDE - 0.5).T
    alive = np.hypot(x, y) < 0.39 + 0.04 * np.sin(3 * np.arctan2(y, x))
    distances, cells = spatial.KDTree(centres).query(pixels(), 2)
    walls = np.exp(-((np.diff(distances)[:, 0] / 5) ** 2)) * alive[cells].any(axis=1)
    nuclei = 0.7 * np.exp(-((distances[:, 0] / 6) ** 4)) * alive[cells[:, 0]]
    corners = spatial.Voronoi(centres).vertices
    corners = corners[alive[spatial.KDTree(centres).query(corners, 3)[1]].any(axis=1)]
    return np.maximum(walls, nuclei).reshape(SIDE, SIDE), corners


def true_warp(points: Array) -> Array:
    """A swirl and two waves, which no piecewise-affine field gives exactly."""
    x, y = (points / SIDE - 0.5).T
    turned = (x + 1j * y) * np.exp(-0.3j * np.exp(-(x**2 + y**2) / 0.05))
    moved = np.column_stack([turned.real + 0.035 * np.sin(7 * y), turned.imag + 0.03 * np.sin(6 * x + 2)])
    return (moved + 0.5) * SIDE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/readme.png"))
    out, rng = parser.parse_args().out, np.random.default_rng(1)

    target_image, corners = specimen(rng)
    target = rng.permutation(corners)[:45]
    source = optimize.fixed_point(lambda x: x + (target - true_warp(x)) / 2, target, method="iteration")
    posterior = mpicpab.fit(source, target + rng.normal(0, 1, source.shape))
    source_image = ndimage.map_coordinates(target_image, true_warp(pixels()).T[::-1], order=1)
    source_image = source_image.reshape(SIDE, SIDE)
    images = [Thumbnail(ink_of(each[..., None]), Raster(each.shape)) for each in (source_image, target_image)]

    scene, buffer = scene_of(posterior, images), io.BytesIO()
    with styled():
        figure = Figure((12, 3.1), layout="constrained")
        for axes, (name, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
            bar = [axes.inset_axes((1.03, 0, 0.04, 1))] if name == "uncertainty" else []
            draw(scene, name, [axes, *bar])
            axes.set(xticks=[], yticks=[], xlabel="", ylabel="", aspect="equal")
            axes.set_title(title, fontsize=12)
        bar[0].set_ylabel("pixels")
        figure.savefig(buffer, dpi=125)
    out.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.open(buffer).convert("RGB").quantize(256, PIL.Image.Quantize.MEDIANCUT).save(out, optimize=True)
    print(f"wrote {out}")


if __name__ == "__main__":
    main()
