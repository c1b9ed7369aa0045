"""The life of a job: start MPI, speak with one voice, hear signals, and end every rank together."""

import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mpicpab.errors import Failure, InputError
from mpicpab.parallel.launcher import launched_as
from mpicpab.parallel.ranks import Ranks

_PATIENCE = 2.0  # seconds that a failed rank waits for the others to fail too


class Job:
    def __init__(
        self, ranks: Ranks, quiet: bool = False, signals: list[int] | None = None, silent: bool = False
    ) -> None:
        self.ranks = ranks
        self.quiet, self.silent = quiet, silent  # no progress; no results either
        self.signals = [] if signals is None else signals  # those that have asked this rank to stop
        self._interval = 0.5 if sys.stderr.isatty() else 2.0
        self._last_progress = -float("inf")

    def say(self, text: str) -> None:
        """Print a result, once."""
        if self.ranks.is_root and not self.silent:
            print(text, flush=True)

    def progress(self, text: str) -> None:
        """Print a plain line of progress, once, unless the last one is still fresh."""
        now = time.monotonic()
        if self.ranks.is_root and not self.quiet and now - self._last_progress >= self._interval:
            self._last_progress = now
            print(text, file=sys.stderr, flush=True)

    @contextmanager
    def stopping_in_order(self) -> Iterator[None]:
        """In the block SIGTERM, like SIGUSR1, is only noted in `signals`, for work that checkpoints."""
        previous = signal.signal(signal.SIGTERM, lambda number, _: self.signals.append(number))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)


def run_job(work: Callable[[Job], None], name: str, quiet: bool, signals: list[int]) -> int:
    """Run `work` on every rank and return the exit status. A failure on any rank ends them all."""
    comm = _world()
    ranks = Ranks(comm)
    # The others may be inside a collective when one rank fails, so failures have their own channel.
    channel = comm.Dup() if ranks.size > 1 else None
    launched_rank, launched_size = launched_as()
    if ranks.size == 1 < launched_size:
        if launched_rank == 0:
            print(f"{name}: error: {_mismatch(comm, launched_size)}", file=sys.stderr, flush=True)
        else:
            time.sleep(_PATIENCE)  # a launcher may kill the speaker as soon as one process fails
        return InputError.status
    try:
        work(Job(ranks, quiet, signals))
    except (Exception, KeyboardInterrupt) as error:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status, message = _describe(error)
        return _fail(channel, status, f"{name}: {message}")
    return 0


def _world() -> Any:
    warnings.filterwarnings("ignore", "suspicious MPI execution environment")  # run_job says so, once
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # no MPI library
        return None
    return MPI.COMM_WORLD


def _mismatch(comm: Any, size: int) -> str:
    if comm is None:
        return f"{size} processes were launched, but no MPI library was found. Install mpicpab[mpich]."
    from mpi4py import MPI

    return (
        f"{size} processes were launched, but each is alone in its MPI world: the launcher does not match "
        f"the MPI library ({MPI.get_vendor()[0]}). Use that library's mpirun, or the matching srun --mpi."
    )


def _describe(error: BaseException) -> tuple[int, str]:
    if isinstance(error, Failure):
        return error.status, f"error: {error}" if error.status < 3 else str(error)
    if isinstance(error, KeyboardInterrupt):
        return 1, "interrupted"
    if isinstance(error, MemoryError):
        return 1, f"error: out of memory. {error}"
    if isinstance(error, OSError):
        return 1, f"error: {error}"
    return 1, "internal error\n" + "".join(traceback.format_exception(error)).rstrip()


def _fail(channel: Any, status: int, message: str) -> int:
    """The lowest rank that failed speaks. If some ranks have not failed, it then aborts the job."""
    if channel is None:
        print(message, file=sys.stderr, flush=True)
        return status
    rank, size = channel.Get_rank(), channel.Get_size()
    notes = [channel.Isend(b"", dest=higher) for higher in range(rank + 1, size)]
    everyone = channel.Ibarrier()
    deadline = time.monotonic() + _PATIENCE
    while not everyone.Test():
        if time.monotonic() > deadline and not channel.Iprobe():
            print(message, file=sys.stderr, flush=True)
            time.sleep(0.2)  # the launcher drops output that it has not yet forwarded
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a message of its own
            channel.Abort(status)
        time.sleep(0.01)
    for lower in range(rank):
        channel.Recv(bytearray(), source=lower)
    for note in notes:
        note.Wait()
    if rank == 0:
        print(message, file=sys.stderr, flush=True)
    return int(channel.bcast(status))
