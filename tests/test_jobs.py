"""The job scripts' logic, with stand-ins for SLURM. on_slurm.py submits them to a real one."""

import signal

import pytest

from tests.support import PATH, ROOT, finish, start

STAND_INS = {
    "sbatch": 'printf "%s\\n" "$@"',
    "scontrol": 'echo "scontrol $*"',
    "launcher": 'trap "exit $STATUS" USR1; printf "%s|" "$@"; echo\n'
    'for _ in $(seq "$NAPS"); do sleep 0.1; done; exit "${UNWARNED:-$STATUS}"',
}


@pytest.fixture
def site(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "my site.sh").write_text(
        "sbatch_options=(--account=ours); MPICPAB_LAUNCHER='launcher -x'; load_environment() { :; }"
    )
    slurm = {"SLURM_JOB_ID": "7", "SLURM_SUBMIT_DIR": str(ROOT), "NAPS": "0"}
    return slurm | {"PATH": f"{tmp_path}:{PATH}", "MPICPAB_SITE": str(tmp_path / "my site.sh")}


def test_submit_passes_the_sites_options_then_the_users_then_the_arguments(site):
    done = finish(start([ROOT / "jobs/submit", "-t", "5", "warp", "a b.h5", "*", "infer"], env=site))
    script = str(ROOT.resolve() / "jobs/warp.sbatch")
    assert done.stdout.splitlines() == ["--account=ours", "-t", "5", script, "a b.h5", "*", "infer"]
    assert finish(start([ROOT / "jobs/submit", "infre"], env=site)).returncode == 2


@pytest.mark.parametrize(
    ("number", "status", "restarts", "requeued"),
    [
        (None, 0, 0, False),
        (None, 75, 0, True),
        (None, 137, 0, False),
        (signal.SIGUSR1, 75, 0, True),
        (signal.SIGUSR1, 137, 0, True),
        (signal.SIGUSR1, 2, 0, False),
        (signal.SIGUSR1, 75, 50, False),
        (signal.SIGTERM, 75, 0, False),
    ],
)
def test_infer_requeues_after_a_warning_but_not_a_failure_or_a_cancel(
    site, number, status, restarts, requeued
):
    site |= {"STATUS": str(status), "SLURM_RESTART_COUNT": str(restarts)}
    site |= {signal.SIGUSR1: {"NAPS": "200", "UNWARNED": "9"}, signal.SIGTERM: {"NAPS": "10"}}.get(number, {})
    process = start([ROOT / "jobs/infer.sbatch", "my pairs.csv"], env=site)
    assert process.stdout.readline() == "-x|python|-m|mpicpab.infer|--resume|--out|run-7.h5|my pairs.csv|\n"
    if number:
        process.send_signal(number)
    done = finish(process)
    assert (done.returncode, "scontrol requeue 7" in done.stdout) == (status, requeued)
