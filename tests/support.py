"""Running the commands as users do."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("MPICPAB_DATA", ROOT.parent / "shared" / "data")).resolve()
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
ENVIRONMENT = os.environ | {
    "PATH": PATH,
    "PYTHONPATH": str(ROOT),
    "MPICPAB_DATA": str(DATA),
    # Open MPI refuses more ranks than cores, and root, unless told.
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def python(*arguments, ranks=0):
    """The command line of `python ARGUMENTS`, under mpirun if `ranks` is given."""
    launcher = [shutil.which("mpirun", path=PATH) or "mpirun", "-n", str(ranks)] if ranks else []
    return [*launcher, sys.executable, *map(str, arguments)]


def start(command, env=None, **popen):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=ENVIRONMENT | (env or {}), text=True, **pipes, **popen)


def finish(process, timeout=240):
    """Wait for a process. One that hangs is ended, with its ranks, and fails the test."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.send_signal(2)  # mpirun passes this on; after SIGKILL its ranks would spin on
        try:
            process.communicate(timeout=10)
        finally:
            process.kill()
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(command, *arguments, ranks=0, status=0, timeout=240, **popen):
    """Run `python -m mpicpab.COMMAND ARGUMENTS` and check its exit status."""
    done = finish(start(python("-m", f"mpicpab.{command}", *arguments, ranks=ranks), **popen), timeout)
    assert done.returncode == status, done.stdout + done.stderr
    return done
