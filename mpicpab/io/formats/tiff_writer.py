"""TIFF images and stacks, written from tiles or strips that any rank has encoded."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import extent, split, whole
from mpicpab.errors import InputError
from mpicpab.io.formats.base import BAND_ROWS, BandWriter, Layout, Passes

_TILED_FROM = 2**27  # pixels; smaller images get strips, since plain ImageJ cannot open tiles
_BIG_FROM = 2**32 - 2**27  # bytes


class Writer(BandWriter):
    def __init__(self, layout: Layout, path: Path) -> None:
        super().__init__(layout, path)
        ndim = layout.raster.ndim
        if ndim == 1:
            raise InputError(f"{path} cannot hold a 1D series; use .npy or .h5")
        self.spatial = "ZYX"[-ndim:]
        self.axes = layout.axes or self.spatial + "S" * (layout.shape[-1] > 1)
        channels = layout.channels if layout.axes else layout.shape[-1:] * ("S" in self.axes)
        self.order = self.spatial + "".join(axis for axis in self.axes if axis not in self.spatial)
        self.sizes = dict(zip(self.order, layout.raster.shape + channels, strict=True))
        self.tiled = layout.tiled or math.prod(layout.raster.shape[-2:]) >= _TILED_FROM
        self.rows = layout.band_height if ndim == 2 else BAND_ROWS
        self.compresses = layout.compressed

    def encode(self, band: Array) -> Passes:
        band = band.reshape(len(band), *list(self.sizes.values())[1:])
        band = band.transpose([self.order.index(axis) for axis in self.axes])
        passes = band.reshape(-1, *band.shape[self.axes.index(self.spatial[0]) :])
        page_shape = band.shape[self.axes.index("Y") :]
        return [
            [raw for page in pages.reshape(-1, *page_shape) for raw in self._segments(page)]
            for pages in passes
        ]

    def _segments(self, page: Array) -> Iterator[bytes]:
        for box in split(whole(page.shape[:2]), (self.rows, BAND_ROWS if self.tiled else page.shape[1])):
            pixels = page[box]
            if self.tiled and pixels.shape[:2] != (self.rows, BAND_ROWS):
                pixels = np.zeros((self.rows, BAND_ROWS, *page.shape[2:]), page.dtype)
                pixels[whole(extent(box))] = page[box]
            raw = (np.packbits(pixels, axis=1) if page.dtype == bool else pixels).tobytes()
            yield bytes(imagecodecs.deflate_encode(raw, level=1)) if self.compresses else raw

    def write(self, path: Path, segments: Iterator[bytes]) -> None:
        layout, samples = self.layout, self.sizes.get("S", 1)
        photometric = layout.photometric or "minisblack"
        if not layout.axes and samples in (3, 4) and layout.dtype.kind == "u":
            photometric = "rgb"
        colormap = None
        if layout.palette is not None:
            photometric, colormap = "palette", np.zeros((3, 256**layout.dtype.itemsize), "u2")
            colormap[:, : len(layout.palette)] = layout.palette[:, :3].T.astype("u2") * 257
        big = layout.nbytes >= _BIG_FROM
        tifffile.imwrite(
            path,
            segments,
            shape=tuple(self.sizes[axis] for axis in self.axes),
            dtype=layout.dtype,
            bigtiff=big,
            photometric=photometric,
            planarconfig=None if samples == 1 else "contig" if self.axes[-1] == "S" else "separate",
            extrasamples=["unassalpha"] if photometric == "rgb" and samples == 4 else None,
            colormap=colormap,
            iccprofile=layout.icc_profile,
            compression="zlib" if self.compresses else None,
            tile=(self.rows, BAND_ROWS) if self.tiled else None,
            rowsperstrip=self.rows,
            **self._description(big),
        )

    def _description(self, big: bool) -> dict[str, Any]:
        """The axes and the voxel size, in the best-known dialect that can hold the image."""
        raster, axes = self.layout.raster, self.axes
        calibrated = raster.ndim == 3 and raster.stated is not None
        spacing, unit = raster.spacing.tolist(), self.layout.unit
        metadata: dict[str, Any] = {"axes": axes}
        if ".ome." in self.path.name.lower():
            for axis, size in zip("XYZ", spacing if calibrated else (), strict=False):
                metadata[f"PhysicalSize{axis}"] = size
                metadata[f"PhysicalSize{axis}Unit"] = unit if unit in ("nm", "mm") else "µm"
            if calibrated:  # OME has no place for an orientation
                metadata["Description"] = json.dumps({"affine": raster.affine.tolist()})
            return {"ome": True, "metadata": metadata}
        hyperstack = axes == "".join(axis for axis in "TZCYX" if axis in axes) != "YX"
        upright = np.allclose(raster.affine[:-1, :-1], np.diag(spacing))
        if hyperstack and upright and self.layout.dtype.char in "BHf" and not (big or self.tiled):
            if not calibrated:
                return {"imagej": True, "metadata": metadata}
            metadata |= {
                f"{axis}origin": at for axis, at in zip("xyz", -raster.origin / spacing, strict=True)
            }
            metadata |= {"spacing": spacing[2], "unit": (unit or "unit").replace("µ", "u")}
            return {"imagej": True, "metadata": metadata, "resolution": (1 / spacing[0], 1 / spacing[1])}
        return {
            "ome": False,
            "metadata": metadata | ({"affine": raster.affine.tolist()} if calibrated else {}),
        }
