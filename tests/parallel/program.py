"""A command whose last rank misbehaves as asked, while the others wait in a collective."""

import os
import signal

from mpicpab.command import Parser
from mpicpab.errors import InputError


def work(arguments, job):
    import numpy as np
    from threadpoolctl import threadpool_info

    ranks, how = job.ranks, arguments.how
    if how == "threads":
        job.say(str(ranks.max([pool["num_threads"] for pool in threadpool_info()]).max()))
    if how == "refuse":
        raise InputError("no good")
    if how in ("spin", "stall"):
        ranks.sum(0)
        job.say("ready")
    while how == "spin":
        ranks.sum(0)
    if how == "stall":
        np.broadcast_to(1.0, 2**50).sum()  # days in compiled code
    if ranks.rank == ranks.size - 1:
        if how == "raise":
            raise ZeroDivisionError("no good")
        if how == "die":
            os.kill(os.getpid(), signal.SIGKILL)
    ranks.sum(0)


if __name__ == "__main__":
    parser = Parser("program", __doc__, "unused")
    parser.add_argument("how")
    parser.run(work)
