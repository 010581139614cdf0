import os

import pytest
from hypothesis import settings

from acc_jupyter import api
from tests import support
from tests.notebook import Notebook

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """No test sees the user's clusters, config or cloud credentials by accident."""
    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACC_HOME", str(folder / "acc"))
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        patch.setenv("KUBECONFIG", str(folder / "no-kubeconfig"))
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_GCE_CHECK", "true")
        yield
        support.release_everything()


@pytest.fixture
def acc_home(tmp_path, monkeypatch):
    """A state folder for this test alone. Whatever is launched from it is released afterwards."""
    monkeypatch.setenv("ACC_HOME", str(tmp_path / "acc"))
    yield tmp_path / "acc"
    os.environ["ACC_HOME"] = str(tmp_path / "acc")
    support.release_everything()


def _notebook_on(name, spec, folder):
    with Notebook(folder) as notebook:
        notebook.folder = folder
        notebook.launch_cell = f"%%acc_launch {name}\n{spec}"
        notebook.run(notebook.launch_cell)
        notebook.cluster = api.get(name)
        yield notebook
    api.down(name)


@pytest.fixture(scope="module")
def one_host(tmp_path_factory):
    """A notebook attached to this machine."""
    yield from _notebook_on("one", "infra: local\nworkdir: .", tmp_path_factory.mktemp("one"))


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    yield from _notebook_on("two", "infra: sim\naccelerators: v4-16\nworkdir: .", tmp_path_factory.mktemp("two"))


@pytest.fixture(scope="module")
def four_hosts(tmp_path_factory):
    yield from _notebook_on("four", "infra: sim\naccelerators: tpu-v6e-16", tmp_path_factory.mktemp("four"))
