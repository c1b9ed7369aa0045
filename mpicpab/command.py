"""What the commands share: a parser that speaks once, and the way from parsed flags to an exit status.

Nothing heavy is imported here, so that `--help` and usage errors come at once.
"""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from mpicpab.errors import InputError
from mpicpab.parallel.launcher import launched_as

if TYPE_CHECKING:
    from mpicpab.parallel.job import Job

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_GRACE = 4.0  # seconds for Ctrl-C to end the job in order


class Parser(argparse.ArgumentParser):
    """The flags of `python -m mpicpab.NAME`, starting with those that every command has."""

    def __init__(self, name: str, description: str | None, out: str, default_out: str | None = None) -> None:
        super().__init__(f"python -m mpicpab.{name}", description=description, allow_abbrev=False)
        self.name = f"mpicpab.{name}"
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse's own takes -1e1 for a flag
        self.add_argument("--out", default=default_out, metavar="PATH", help=out)
        self.add_argument("--overwrite", action="store_true", help="replace an output that exists")
        self.add_argument("--quiet", action="store_true", help="show no progress")

    def print_help(self, file: Any = None) -> None:
        if launched_as()[0] == 0:
            super().print_help(file)

    def error(self, message: str) -> NoReturn:
        if launched_as()[0] == 0:
            self.exit(InputError.status, f"{self.name}: error: {message} (see --help)\n")
        time.sleep(1)  # a launcher may kill the speaker as soon as one process fails
        self.exit(InputError.status)

    def run(
        self, work: Callable[[argparse.Namespace, "Job"], None], argv: Sequence[str] | None = None
    ) -> NoReturn:
        """Parse, then call `work(arguments, job)` on every rank and exit with the job's status."""
        arguments = self.parse_intermixed_args(argv)
        # Ranks are the parallelism. BLAS reads these as it loads, which is still to come.
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
        # The collector would scan the heavy imports' objects over and over, and once more at exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # A scheduler's warning must not kill work that has no checkpoint to write, or none yet.
        warned: list[int] = []
        signal.signal(signal.SIGUSR1, lambda number, _: warned.append(number))
        # Until MPI is up the ranks cannot fail together, so an early Ctrl-C is left to the watcher.
        on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
        threading.Thread(target=_watch, args=(_signal_pipe(), self.name), daemon=True).start()

        from mpicpab.parallel.job import run_job

        def interruptible(job: "Job") -> None:
            signal.signal(signal.SIGINT, on_interrupt)
            work(arguments, job)

        sys.exit(run_job(interruptible, self.name, arguments.quiet, warned))


def _signal_pipe() -> int:
    """A pipe that gives each signal's number as it arrives, whatever the main thread is doing."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    return reader


def _watch(signals: int, name: str) -> None:
    """End a process that outlives Ctrl-C: Python raises nothing inside a kernel or a collective."""
    while os.read(signals, 1)[0] != signal.SIGINT:
        pass
    time.sleep(_GRACE)
    if launched_as()[0] == 0:
        print(f"{name}: interrupted", file=sys.stderr, flush=True)
    else:
        time.sleep(1)
    os._exit(1)
