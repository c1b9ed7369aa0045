"""Images as plain arrays, in .npy and HDF5 files."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, Raster, scaling
from mpicpab.cpab.resample import check_image
from mpicpab.errors import InputError
from mpicpab.io.arrays import open_array
from mpicpab.io.formats.base import PLAIN_CHUNKS, BandWriter, Image, Layout, in_whole


@contextmanager
def opened(path: str, ndim: int) -> Iterator[Image]:
    with open_array(path) as array:
        check_image(array, ndim, path)
        raster = Raster(array.shape[:ndim], _affine(getattr(array, "attrs", {}), ndim, path))
        compressed = getattr(array, "compression", None) is not None
        layout = Layout(raster, array.dtype.newbyteorder("="), array.shape[ndim:], compressed=compressed)
        stored = getattr(array, "chunks", None)
        chunk = in_whole(stored[:ndim]) if stored else PLAIN_CHUNKS[ndim]

        def read(box: Box) -> Array:
            pixels = np.array(array[box])
            forget(array)
            return pixels.reshape(*pixels.shape[:ndim], -1)

        yield Image(path, layout, chunk, read)


def forget(array: Any) -> None:
    """Give back the pages of a mapped file, which would otherwise count against a job's memory."""
    if isinstance(mapping := getattr(array, "base", None), mmap.mmap):
        mapping.madvise(mmap.MADV_DONTNEED)


def _affine(attributes: Any, ndim: int, path: str) -> Array | None:
    if np.shape(attributes.get("affine")) == (ndim + 1, ndim + 1):
        return np.array(attributes["affine"], dtype=float)
    if ndim == 3 and "element_size_um" in attributes:  # Fiji's and ilastik's, z first
        spacing = np.ravel(attributes["element_size_um"])
        if len(spacing) != 3:
            raise InputError(f"{path}: element_size_um must be three numbers, not {spacing}")
        return scaling(spacing[::-1])
    return None


class Writer(BandWriter):
    def write(self, path: Path, segments: Iterator[bytes]) -> None:
        raster, dtype = self.layout.raster, self.layout.dtype
        shape = self.layout.shape if self.layout.channels else raster.shape
        with open(path, "w+b") as file:
            if self.path.suffix.lower() == ".npy":
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            else:
                # HDF5 only lays out the file, since it cannot close one cleanly on a full disk.
                with h5py.File(file, "w") as group:
                    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                    dataset = group.create_dataset("data", shape, dtype, dcpl=settings, fill_time="never")
                    if raster.stated is not None:
                        dataset.attrs["affine"] = raster.stated
                    start = dataset.id.get_offset()
                file.seek(start)
            file.writelines(segments)
