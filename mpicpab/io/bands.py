"""Writing an image whose bands of rows, or of planes, the ranks compute and encode side by side."""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.pixels import Box, split, whole
from mpicpab.errors import InputError
from mpicpab.io import PathLike
from mpicpab.io.formats.base import BandWriter, Layout, Passes
from mpicpab.io.images import check_pixels, format_of
from mpicpab.io.output import atomic
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks

T = TypeVar("T")
MAX_BAND_BYTES = 2**30
_SPELL_BYTES = 2**25
_PROGRESS_FROM = 2**22  # bytes
_BEST_COMPRESSION = 20  # a compressed output is refused only if it could not fit even at this ratio


def writer_for(path: PathLike, layout: Layout) -> BandWriter:
    """The writer of `path`, if such an image is within the limits and the format can hold it."""
    check_pixels(layout.raster.shape, path)
    if layout.band_bytes > MAX_BAND_BYTES:
        raise InputError(
            f"{path}: a band of {' x '.join(map(str, layout.band[::-1]))} pixels would take "
            f"{layout.band_bytes / 2**30:.1f} GiB, over the limit of {MAX_BAND_BYTES >> 30} GiB"
        )
    writer = format_of(path).Writer(layout, Path(path))
    free = shutil.disk_usage(Path(path).resolve().parent).free
    if layout.nbytes > free * (_BEST_COMPRESSION if writer.compresses else 1):
        raise InputError(
            f"{path} would hold {layout.nbytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
        )
    return writer


def _turns(layout: Layout, ranks: Ranks, slabs: bool) -> list[list[tuple[int, Box]]]:
    """For each turn, the band that each rank takes and its number.

    Dealt like cards, the bands even out the work. In `slabs`, ranks read different parts of the input.
    """
    bands = list(enumerate(split(whole(layout.raster.shape), layout.band)))
    if not slabs:
        return [bands[first : first + ranks.size] for first in range(0, len(bands), ranks.size)]
    counts = ranks.counts(len(bands))
    starts = np.cumsum(counts) - counts
    return [[bands[start + turn] for start in starts[counts > turn]] for turn in range(counts[0])]


def computed(
    layout: Layout, work: Callable[[Box], T], job: Job, doing: str, slabs: bool = False
) -> Iterator[tuple[int, int, T | None]]:
    """Each band's number and owner, with the result of `work` on the owner alone."""
    ranks, turns = job.ranks, _turns(layout, job.ranks, slabs)
    # Ranks meet only after several turns, so that a slow band and a quick one cancel out.
    spell = max(_SPELL_BYTES // layout.band_bytes, 1) if ranks.size > 1 else 1
    for first in range(0, len(turns), spell):
        results = []
        with ranks.together():
            for done, turn in enumerate(turns[first : first + spell], first + 1):
                for owner, (number, box) in enumerate(turn):
                    results.append((number, owner, work(box) if owner == ranks.rank else None))
                if done < len(turns) and layout.nbytes >= _PROGRESS_FROM:
                    job.progress(f"{doing}: {100 * done // len(turns)}%")
        yield from results


def write_bands(
    writer: BandWriter, pixels_of: Callable[[Box], Array], job: Job, doing: str, slabs: bool = False
) -> None:
    """Write the writer's file, on all ranks together. Only the root touches it."""
    ranks, bands = (
        job.ranks,
        computed(writer.layout, lambda box: writer.encode(pixels_of(box)), job, doing, slabs),
    )
    # One at a time, so that the root's memory does not grow with the number of ranks.
    arriving = ((number, _to_root(passes or [], owner, ranks)) for number, owner, passes in bands)
    if ranks.is_root:
        with atomic(writer.path) as partial:
            writer.write(partial, _in_file_order(arriving, partial.parent))
    else:
        for _ in arriving:
            pass
    ranks.max(0)  # the file is in place before any rank goes on


def _to_root(passes: Passes, owner: int, ranks: Ranks) -> Passes:
    if owner == 0:
        return passes
    sent = ranks.gather(np.frombuffer(pickle.dumps(passes) if ranks.rank == owner else b"", np.uint8))
    return pickle.loads(sent.data) if ranks.is_root else []


def _in_file_order(bands: Iterator[tuple[int, Passes]], folder: Path) -> Iterator[bytes]:
    """Segments that come before their turn, such as a later slab's or channel's, wait on disk."""
    with tempfile.TemporaryFile(dir=folder) as spool:
        due, waiting = 0, {}
        for number, passes in bands:
            for lap, segments in enumerate(passes):
                if (lap, number) == (0, due):
                    due += 1
                    yield from segments
                else:
                    waiting[lap, number] = [(spool.tell(), spool.write(segment)) for segment in segments]
        for start, length in (place for key in sorted(waiting) for place in waiting[key]):
            spool.seek(start)
            yield spool.read(length)
