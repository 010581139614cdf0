"""A launch is cut off at each of its calls in turn: by the client's death, and by the loss of the reply."""

import itertools
import multiprocessing
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass

import pytest

import acc_jupyter as acc
from acc_jupyter import state
from tests.machines import hubless
from tests.support import wait_for


@dataclass
class Case:
    spec: dict
    billable: Callable[[], list]
    machines: Callable[[], int]
    """How many have ever been made, or on SSH hosts how many runtimes there are."""
    last_call: str = ""
    """From this call on, another case makes the same ones."""


@pytest.fixture(params=["ssh", "gcp", "gcp-queued", "aws"])
def case(request, network) -> Case:
    if request.param == "ssh":
        pool = request.getfixturevalue("pool")
        host = pool.add("a", gpus=2)
        return Case(
            {"infra": "ssh/a", "accelerators": "H100"},
            pool.in_use,
            lambda: wait_for(lambda: host.processes_of("acctest").count("sleep 3600 ")),
        )
    if request.param == "aws":
        billable = request.getfixturevalue("amazon").billable
        spec = {"infra": "aws/us-east-1/us-east-1a", "accelerators": "Inferentia2"}
    else:
        billable = request.getfixturevalue("google").billable
        queued = {"gcp_queued_resource": request.param == "gcp-queued"}
        spec = {"infra": "gcp/us-east1/us-east1-d", "accelerators": "v6e-1", "accelerator_args": queued}
    return Case(spec, billable, lambda: len(network.vms), "GetNode" if request.param == "gcp-queued" else "")


def every_call(case, network, wiretap):
    """The number of the call to spoil, until a launch has made fewer. What each launch leaves is released."""
    for number in itertools.count(1):
        yield number
        spoiled = wiretap.spoiled() and wiretap.calls[number - 1]
        acc.down(all=True)
        wait_for(lambda: not case.billable())
        assert state.names() == []
        if case.spec["infra"] != "ssh/a":
            network.destroy_vms()
        if spoiled in (False, case.last_call):
            assert number > 4
            return


@pytest.mark.timeout(900)
def test_the_client_dies(case, network, wiretap, without_hub, acc_home):
    clients = multiprocessing.get_context("forkserver")
    clients.set_forkserver_preload(
        [hubless.__name__, "acc_jupyter.providers.gcp.provider", "acc_jupyter.providers.aws.provider"]
    )
    for number in every_call(case, network, wiretap):
        client = clients.Process(target=hubless.launch_and_die, args=(case.spec, dict(os.environ), wiretap, number))
        client.start()
        client.join()
        assert client.exitcode == (-signal.SIGKILL if wiretap.spoiled() else 0)
        if number % 2:  # A status tidies up, so half of the launches must do without one.
            assert [row.name for row in acc.clusters()] == ["train"] or not case.billable(), f"call {number}"
        acc.launch(case.spec, name="train", ray=False)
        assert case.machines() == 1, f"call {number}"


@pytest.mark.timeout(900)
def test_a_reply_is_lost(case, network, wiretap, without_hub, acc_home):
    for number in every_call(case, network, wiretap):
        wiretap.spoil(number)
        try:
            acc.launch(case.spec, name="train", ray=False)
        except acc.AccError:
            assert wiretap.spoiled() and state.names() == []
            wait_for(lambda: not case.billable())
        else:
            assert case.machines() == 1, f"call {number}"
