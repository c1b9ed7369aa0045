"""What the commands share: a parser that speaks once, and the way from parsed flags to an exit status.

Nothing heavy is imported here, so that `--help` and usage errors come at once.
"""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from mpicpab.errors import InputError
from mpicpab.parallel.launcher import launched_as

if TYPE_CHECKING:
    from mpicpab.parallel.job import Job

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Parser(argparse.ArgumentParser):
    """The flags of `python -m mpicpab.NAME`, starting with those that every command has."""

    def __init__(self, name: str, description: str | None, out: str, default_out: str | None = None) -> None:
        super().__init__(f"python -m mpicpab.{name}", description=description, allow_abbrev=False)
        self.name = f"mpicpab.{name}"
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
        # A scheduler's warning must not kill work that has no checkpoint to write, or none yet.
        warned: list[int] = []
        signal.signal(signal.SIGUSR1, lambda number, _: warned.append(number))

        from mpicpab.parallel.job import run_job

        sys.exit(run_job(lambda job: work(arguments, job), self.name, arguments.quiet, warned))
