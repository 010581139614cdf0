import os

import pytest

from tests import support
from tests.machines import hubless, vms
from tests.machines.wiretap import Wiretap


@pytest.fixture(scope="package")
def bridge(tmp_path_factory):
    reason = vms.lacking()
    support.need(not reason, reason)
    network = vms.Network(tmp_path_factory.mktemp("vms"))
    yield network
    network.close()


@pytest.fixture
def network(bridge):
    bridge.runtime = vms.IDLE
    yield bridge
    bridge.destroy_vms()


@pytest.fixture(scope="package")
def tap(tmp_path_factory):
    return Wiretap(tmp_path_factory.mktemp("wiretap"))


@pytest.fixture
def wiretap(tap, monkeypatch, tmp_path):
    """Also keeps a test from the user's own accounts, agent and state."""
    for name in os.environ:
        if name.upper().startswith(("AWS_", "GOOGLE_", "CLOUDSDK_", "GCE_", "SSH_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tap.folder), prepend=os.pathsep)
    monkeypatch.setenv("ACC_HOME", str(tmp_path / "acc home"))
    tap.forget_hosts()
    tap.reset()
    return tap


@pytest.fixture
def pool(network, wiretap, tmp_path):
    from tests.machines.pool import Pool

    return Pool(tmp_path, network, wiretap)


@pytest.fixture(scope="package")
def google_servers(bridge, tap, tmp_path_factory):
    from tests.machines.google_cloud import GoogleCloud

    servers = GoogleCloud(tmp_path_factory.mktemp("google"), bridge, tap)
    yield servers
    servers.close()


@pytest.fixture
def google(google_servers, network, wiretap, monkeypatch):
    google_servers.reset()
    for name, value in google_servers.environment.items():
        monkeypatch.setenv(name, value)
    yield google_servers
    google_servers.answering.set()
    google_servers.tpus.close()


@pytest.fixture(scope="package")
def amazon_server(bridge, tap, tmp_path_factory):
    from tests.machines.amazon_cloud import AmazonCloud

    server = AmazonCloud(tmp_path_factory.mktemp("amazon"), bridge, tap)
    yield server
    server.close()


@pytest.fixture
def amazon(amazon_server, network, wiretap, monkeypatch):
    amazon_server.reset()
    for name, value in amazon_server.environment.items():
        monkeypatch.setenv(name, value)
    yield amazon_server
    amazon_server.answering.set()


@pytest.fixture
def without_hub(monkeypatch):
    hubless.leave_out_the_hub(monkeypatch)
