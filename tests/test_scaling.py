import csv

import numpy as np
import pytest

from mpicpab.parallel.ranks import Ranks
from scripts.scaling import pull
from scripts.scaling.model import Network
from scripts.scaling.rehearsal import play
from scripts.scaling.sweep import judged, line, plot
from scripts.scaling.workloads import paper_filter
from tests.support import finish, python, start


def test_a_sweep_writes_its_table_and_its_plot(tmp_path):
    flags = ["--workloads", "transform", "--ranks", 2, "--seconds", 0, "--out", tmp_path]
    assert finish(start(python("-m", "scripts.scaling.sweep", *flags))).returncode == 0
    with open(tmp_path / "strong.csv") as file:
        one, two = csv.DictReader(file)
    assert (one["speedup"], one["compute"], two["ranks"]) == ("1.0", "1.0", "2")
    assert (tmp_path / "strong.png").stat().st_size > 1000


def test_more_ranks_than_cores_are_never_shown_as_scaling():
    point = {"workload": "pf", "cores": 4, "seconds": 2.0, "compute": 1, "communication": 0, "waiting": 0}
    fair, crowded = (judged(point | {"ranks": ranks}, 6.0, weak=False) for ranks in (4, 8))
    assert (fair["speedup"], fair["efficiency"], fair["paper"]) == (3, 0.75, 3.06)
    assert judged(point | {"ranks": 4}, 1.0, weak=True)["efficiency"] == 0.5
    assert "more ranks than cores" in line(crowded)
    assert not {"x", "%"} & set(line(crowded))
    assert list(plot([fair, crowded], weak=False).axes[0].lines[-1].get_xdata()) == [4]


def test_rehearsed_ranks_do_the_real_work_and_their_replays_send_the_same():
    def two_steps(ranks, tape=None):
        stage = paper_filter(ranks, dense=True, particles=5)
        before = ranks.traffic.bytes
        if tape:
            tape.answers.clear()
        history = stage.step(stage.step(stage.start())).history
        if tape:
            sent = ranks.traffic.bytes - before
            assert tape.replay(lambda: stage.step(stage.step(stage.start())))[:, 2].sum() == sent > 0
        return history

    np.testing.assert_allclose(play(16, two_steps)[5], two_steps(Ranks()), rtol=1e-9)


def test_a_collective_lasts_as_long_as_its_busiest_rank():
    network = Network(call=1, hop=10, message=100, link=1, ranks_a_node=2)
    messages, sent = np.array([[3, 0], [1, 0], [0, 0], [0, 0]]), np.array([[1000, 0], [9, 0], [0, 0], [0, 0]])
    assert network.seconds(4, messages, sent) == pytest.approx(1 + 2 * 10 + 300 + 1009)


def test_the_owner_of_the_one_survivor_serves_every_pull():
    traffic = pull.traffic(np.array([2, 2, 1]), np.array([1.0, 0, 0, 0, 0]), 0.5, row_bytes=100)
    np.testing.assert_array_equal(traffic, [[3, 300], [2, 16], [1, 8]])
