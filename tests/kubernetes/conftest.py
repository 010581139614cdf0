"""A real cluster: the one in the kubeconfig that ACC_TEST_KUBECONFIG names, or else one that is started here."""

import contextlib
import os
from pathlib import Path

import pytest

from acc_jupyter.providers.kubernetes import lifecycle
from tests import support
from tests.kubernetes import rig
from tests.kubernetes.gateway import Gateway
from tests.kubernetes.nodes import Fleet
from tests.kubernetes.user import User


@pytest.fixture(scope="package")
def admin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    named = os.environ.get("ACC_TEST_KUBECONFIG")
    support.need(named or not rig.lacking(), rig.lacking())
    with contextlib.nullcontext(Path(named)) if named else rig.started(folder, nodes=2) as kubeconfig:
        yield rig.Admin(kubeconfig)


@pytest.fixture
def namespace(admin, tmp_path, monkeypatch):
    """A new namespace, which is the current context's."""
    with admin.namespace() as name:
        monkeypatch.setenv("KUBECONFIG", str(admin.write_kubeconfig(tmp_path / "kubeconfig", name)))
        yield name


@pytest.fixture
def user(namespace):
    return User(rig.IMAGE)


@pytest.fixture
def fleet(admin, namespace, monkeypatch):
    monkeypatch.setattr(lifecycle, "GONE_SECONDS", 0)  # No kubelet will ever confirm that its pods have ended.
    made_up = Fleet(admin, namespace)
    yield made_up
    made_up.remove()


@pytest.fixture
def gateway(admin, namespace, tmp_path):
    """The current context now leads through it."""
    with contextlib.closing(Gateway(admin)) as proxy:
        admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, test=proxy.url)
        yield proxy
