import resource
import signal
import subprocess

import pytest

from tests.support import finish, python, run, start

SOON = 40  # seconds, on a busy machine; each of these would otherwise hang


def program(how, ranks, **popen):
    return start(python("-m", "tests.parallel.program", how, ranks=ranks), **popen)


@pytest.mark.parametrize(("how", "status"), [("raise", 1), ("refuse", 2), ("--unknown", 2)])
def test_a_failure_on_one_rank_or_all_ends_the_job_with_one_message(how, status):
    done = finish(program(how, 3), SOON)
    assert (done.returncode, done.stderr.count("mpicpab.program: ")) == (status, 1)


def test_a_killed_rank_ends_the_job():
    assert finish(program("die", 2), SOON).returncode != 0


@pytest.mark.parametrize(("how", "ranks"), [("spin", 2), ("spin", 0), ("stall", 0)])
def test_ctrl_c_ends_the_job_even_in_compiled_code(how, ranks):
    process = program(how, ranks, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.send_signal(signal.SIGINT)
    done = finish(process, SOON)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    # Open MPI's launcher ends the ranks itself, so they have nothing to say.
    assert done.stderr.count("interrupted") in ((0, 1) if ranks else (1,))


def test_a_rank_has_one_blas_thread_whatever_the_environment_says():
    assert finish(program("threads", 2, env={"OPENBLAS_NUM_THREADS": "8"})).stdout == "1\n"


@pytest.mark.parametrize(
    "command", ["infer", "warp a.h5 b.png --out c.png", "solve a.mtx", "report a.h5 --out a.html"]
)
def test_a_launcher_that_does_not_match_is_refused_before_any_writing(tmp_path, command):
    alone = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    assert "launcher does not match" in run(*command.split(), env=alone, cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags",
    [
        "--cells 9000x9000",
        "--particles 1000000 --cells 16x16",
        "--method metropolis --chains 9999 --iterations 9999999",
    ],
)
def test_a_fit_past_the_limits_is_refused_under_a_memory_cap(tmp_path, flags):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    errors = run("infer", *flags.split(), cwd=tmp_path, preexec_fn=cap, status=2).stderr
    assert errors.count("error: ") == 1
    assert not {"\x1b", "\b"} & set(errors)
