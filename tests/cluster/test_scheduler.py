"""A scheduler that goes is no loss of a worker."""

import signal
from contextlib import closing

import pytest

from clusters import Cluster, Started
from support import needs_linux, project, wait_for

pytestmark = needs_linux("workers that are killed with their children")


@pytest.mark.parametrize("how", ["SIGKILL", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_a_scheduler_that_ends_is_named_and_no_result_is_lost(tmp_path, how):
    body = """
        add_test(NAME quick COMMAND true)
        add_test(NAME slow COMMAND sleep 600)
        set_tests_properties(slow PROPERTIES DEPENDS quick)
    """
    arguments = ["--source", project(tmp_path / "source", body, languages="NONE"), "--cluster"]
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.add("one")
        patience = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
        started = Started(tmp_path / "far", *arguments, cluster.address, **patience)
        wait_for(lambda: any('"passed"' in f.read_text() for f in tmp_path.glob("far/journal*")))
        cluster.processes["scheduler"].send_signal(signal.Signals[how])
        result = started.finished()
    assert (result.code, result.cell["status"]) == (4, "interrupted")
    assert "has gone" in result.json["errors"][0]
    assert "was lost" not in result.output and "distributed." not in result.output
    assert result.verdicts["quick", None] == "passed"
