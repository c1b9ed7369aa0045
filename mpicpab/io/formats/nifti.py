"""NIfTI volumes, through nibabel. Their world is RAS; ours, like ITK's, is LPS in millimetres."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, Raster, scaling
from mpicpab.errors import InputError
from mpicpab.io.arrays import reading
from mpicpab.io.formats.base import CHUNKS, BandWriter, Image, Layout, Passes

_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_MAX_NIFTI1_SIDE = 2**15 - 1


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError:
        raise InputError("NIfTI files need nibabel: pip install 'mpicpab[nifti]'") from None
    return nibabel


@contextmanager
def opened(path: str, ndim: int) -> Iterator[Image]:
    with reading(path):
        volume = _nibabel().load(path)
        affine = _affine(volume.header)
    voxels, shape = volume.dataobj, (*volume.shape, 1, 1)
    if voxels.dtype.kind not in "iuf" or min(shape[:ndim]) < 2 or max(shape[ndim:3], default=1) > 1:
        raise InputError(
            f"{path} holds {voxels.dtype} of shape {volume.shape}, which a {ndim}D warp cannot take"
        )
    scaled = (voxels.slope, voxels.inter) != (1, 0)
    dtype = np.promote_types(voxels.dtype, "f4") if scaled else voxels.dtype.newbyteorder("=")
    kept = [*range(ndim), 3]
    raster = Raster(shape[:ndim][::-1], affine[np.ix_(kept, kept)])
    zipped = path.lower().endswith(".gz")
    layout = Layout(raster, dtype, volume.shape[3:][::-1], unit="mm", compressed=zipped)

    def read(box: Box) -> Array:
        values = np.asarray(voxels[box[::-1]], dtype)
        return values.reshape(*values.shape[:ndim], -1, order="F").transpose(*range(ndim)[::-1], ndim)

    # nibabel reads whole rows in any case, and gzip only from the start.
    yield Image(path, layout, raster.shape if zipped else (*CHUNKS[ndim][:-1], raster.shape[-1]), read)


def _affine(header: Any) -> Array:
    if header["sform_code"] or header["qform_code"]:
        affine = _FLIP @ header.get_best_affine()
    else:  # no orientation is stated, and ITK then takes the axes as they are
        affine = scaling(np.where(header["pixdim"][1:4] > 0, header["pixdim"][1:4], 1))
    affine[:3] *= _MILLIMETRES.get(header.get_xyzt_units()[0], 1)
    return affine


class Writer(BandWriter):
    def __init__(self, layout: Layout, path: Path) -> None:
        super().__init__(layout, path)
        ndim = layout.raster.ndim
        self.dtype = np.dtype({"?": "B", "e": "f"}.get(layout.dtype.char, layout.dtype.char))
        others = (1, ndim) if layout.vectors else layout.channels[::-1]
        shape = (*layout.raster.size, *[1] * (3 - ndim) * bool(others), *others)
        header = _nibabel().Nifti1Header() if max(shape) <= _MAX_NIFTI1_SIDE else _nibabel().Nifti2Header()
        header.set_data_shape(shape)
        header.set_data_dtype(self.dtype)
        header.set_xyzt_units("mm")
        header.set_slope_inter(1, 0)
        affine, kept = np.eye(4), [*range(ndim), 3]
        affine[np.ix_(kept, kept)] = layout.raster.affine
        header.set_qform(_FLIP @ affine, "scanner")
        header.set_sform(_FLIP @ affine, "scanner")
        if layout.vectors:
            header.set_intent("vector")  # ITK takes these components as LPS
        self.header = header
        self.compresses = path.suffix.lower() == ".gz"

    def _packed(self, raw: bytes) -> bytes:
        """gzip members can be joined end to end, so each rank compresses its own."""
        return bytes(imagecodecs.gzip_encode(raw, level=1)) if self.compresses else raw

    def encode(self, band: Array) -> Passes:
        return [[self._packed(channel.astype(self.dtype).tobytes())] for channel in np.moveaxis(band, -1, 0)]

    def write(self, path: Path, segments: Iterator[bytes]) -> None:
        start = io.BytesIO()
        self.header.write_to(start)
        with open(path, "wb") as file:
            file.write(self._packed(start.getvalue().ljust(self.header.get_data_offset(), b"\0")))
            file.writelines(segments)
