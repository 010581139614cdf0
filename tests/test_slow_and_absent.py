"""Transfers that stall or crawl, and a host that is away for a while."""

import threading

import numpy as np
import pytest

from acc_jupyter import api
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol import streams
from acc_jupyter.protocol.values import Packed
from acc_jupyter.providers import boot
from tests.support import runtime_processes, wait_for

IMPATIENT = {
    "code/acc_jupyter/protocol/streams.py": b"\nSTALL_S = 6\n",
    "code/acc_jupyter/remote/hub/fleet.py": b"\n_SILENCE_S, _LOST_AFTER_S = 4, 2\n",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its hosts wait seconds where they would wait a minute."""
    files = boot._common_files()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            boot, "_common_files", lambda: files | {name: files[name] + IMPATIENT[name] for name in IMPATIENT}
        )
        folder = tmp_path_factory.mktemp("work")
        made = api.launch(
            name="slow", infra="sim", accelerators="v4-16", framework="none", workdir=str(folder), ray=False
        )
    with made:
        made.folder = folder
        yield made


def test_a_stalled_transfer_ends_and_is_no_activity(cluster):
    link, stream = cluster.session.link, streams.new_stream()
    link.submit(call := link.prepare([m.Push(m.Parcel(stream=stream))], None))
    wait_for(lambda: isinstance(call.events.get(timeout=60).body, m.Wanted))
    with link.dial(m.Join(stream, peers=2, activity=True)) as stalled:
        stalled.sendall(b"\1")
        assert wait_for(lambda: call.outcome).problem.cause.endswith(streams.CUT_SHORT)
        wait_for(lambda: not cluster.describe().busy)
        assert cluster.run("print(1)", quiet=True).stdout == ["1\n"] * 2


def test_no_hosts_stream_waits_for_anothers_to_be_read(cluster):
    """On a slow link, the second would be given up before its turn came."""
    cluster.push(big=np.arange(10**6))
    parcels = cluster.session.perform([m.Collect(["big"], [0, 1])]).parcels
    both_open = threading.Barrier(2, timeout=30)

    def read(file):
        both_open.wait()
        return Packed.read(file).load("big").sum()

    assert cluster.session.receive(parcels, read) == dict.fromkeys((0, 1), 499999500000)


def test_a_host_that_missed_a_sync_gets_it(cluster):
    def reachable():
        return [host.number for host in cluster.describe().hosts if host.state != "unreachable"]

    show = "print(open('rate').read())"
    (cluster.folder / "rate").write_text("old")
    assert cluster.run(show, quiet=True).stdout == ["old\n"] * 2
    (worker,) = [each for each in runtime_processes(cluster, "supervisor.main") if each.environ()["ACC_RANK"] == "1"]
    worker.suspend()
    try:
        wait_for(lambda: reachable() == [0])
        (cluster.folder / "rate").write_text("newer")
        assert cluster.run(show, hosts=0, quiet=True).stdout == ["newer\n"]
    finally:
        worker.resume()
    wait_for(lambda: reachable() == [0, 1])
    assert cluster.run(show, quiet=True).stdout == ["newer\n"] * 2
