"""Two machines share one infra, and a recovery on one is taken over or called off from the other."""

import concurrent.futures
import contextlib
import os
import signal
import subprocess

import pytest

import acc_jupyter
from acc_jupyter import api, kits, lifecycle, planner, state, threads
from acc_jupyter.errors import InfraError
from acc_jupyter.providers.base import Condition
from acc_jupyter.providers.sim import Sim
from acc_jupyter.recovery import guard, losses, procedure, successors
from acc_jupyter.remote import processes
from tests.support import ACC, acc, release_everything, runtime_processes, wait_for
from tests.test_recovery import SMALL, nothing_is_left, preempt

QUICK_WATCH = f"""
from acc_jupyter.protocol import recipes
recipes.WATCH_EVERY_S = 0.2
from acc_jupyter.providers import boot
keeper, files = "code/acc_jupyter/remote/hub/keeper.py", boot.files
boot.files = lambda site: (found := files(site)) | {{keeper: found[keeper] + b"_WATCHER_SILENCE_S = 3"}}
{ACC[-1]}"""
"""The command line, polling more often, and making hubs that are sooner to miss a watcher."""


@pytest.fixture
def server(acc_home, tmp_path, monkeypatch):
    """The environment of another machine, with one infra and nothing else in common."""
    monkeypatch.setattr(guard, "WATCH_EVERY_S", 0.2)
    monkeypatch.setattr(procedure, "_LOOK_S", 0.1)
    monkeypatch.setattr(procedure, "RETRY_S", 0.1)
    (folder := tmp_path / "server").mkdir()
    (folder / "hosts").symlink_to(state.folder("hosts"))
    yield os.environ | {"ACC_HOME": str(folder)}
    release_everything()
    for record in planner.provider("sim").clusters("", state.owner()):  # the other machine's, after a failure
        lifecycle.release(record)


class Setup:
    """A `setup` that notes each cluster that runs it, and stalls in the first recovery."""

    def __init__(self, folder):
        self._file = folder / "setups"
        self.script = f'echo "${{ACC_HOST%/*}}" >>{self._file}; [ $(wc -l <{self._file}) != 2 ] || sleep 600'

    def clusters(self):
        return self._file.read_text().split()

    def stalled(self):
        return wait_for(lambda: self.clusters()[1:])[0]


@contextlib.contextmanager
def watching(cluster, server):
    command = [*ACC[:-1], QUICK_WATCH, "watch", cluster.name]
    with subprocess.Popen(command, env=server, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            wait_for(lambda: cluster.take_note().recoverer != kits.this_machine())
            yield watcher
        finally:
            watcher.kill()


def await_verdicts(monkeypatch, count):
    """Until this machine has looked that often at what the other is making."""
    judge, verdicts = successors.judge, []
    with monkeypatch.context() as patch:
        patch.setattr(successors, "judge", lambda *given: verdicts.append(found := judge(*given)) or found)
        wait_for(lambda: len(verdicts) >= count, timeout=30)


def test_a_waiting_cell_takes_over_from_a_watcher_that_went_before_the_loss(server, monkeypatch):
    monkeypatch.setattr(procedure, "_TAKE_OVER_S", 0)
    cluster = api.launch(name="before", **SMALL)
    cluster.run("n = 3", setup=True)
    with watching(cluster, server):
        pass
    preempt(cluster.record)
    assert threads.start(cluster.run, "print(n)").result(60).stdout == ["3\n"]
    assert [folder.name for folder in state.folder("hosts").iterdir()] == [cluster.record.id]


def test_a_waiting_cell_takes_over_from_a_watcher_that_went_midway_and_not_sooner(server, tmp_path, monkeypatch):
    setup = Setup(tmp_path)
    cluster = api.launch(name="midway", setup=setup.script, **SMALL)
    cluster.run("n = 3", setup=True)
    with watching(cluster, server):
        preempt(cluster.record)
        half_made, cell = setup.stalled(), threads.start(cluster.run, "print(n)")
        await_verdicts(monkeypatch, 1)
        monkeypatch.setattr(procedure, "_TAKE_OVER_S", 0)
        await_verdicts(monkeypatch, 5)
        assert processes.find(half_made)
    assert cell.result(60).stdout == ["3\n"]
    assert processes.find(half_made) == []
    assert [folder.name for folder in state.folder("hosts").iterdir()] == [cluster.record.id]


def assert_called_off(cluster):
    wait_for(lambda: not cluster.kit.exists(), timeout=30)
    with pytest.raises(acc_jupyter.AccError, match=r"released|has ended|did not start"):
        cluster.run("pass")
    assert nothing_is_left()


def test_a_release_from_elsewhere_calls_off_a_recovery_that_waits_for_its_hosts(server, monkeypatch):
    cluster = api.launch(name="queued", **SMALL)
    first, inspect = cluster.record, Sim.inspect

    def queue(self, record):
        """As a cloud does: a request waits for as long as it exists."""
        if record.id == first.id:
            return inspect(self, record)
        return Condition("pending" if (state.folder("hosts") / record.id).exists() else "gone")

    monkeypatch.setattr(Sim, "inspect", queue)
    preempt(first)
    wait_for(lambda: (record := state.load("queued")) and record.id != first.id and not record.creating)
    acc("down", "queued", env=server)
    assert_called_off(cluster)


@pytest.mark.parametrize("released_by", ["the recoverer", "the other"])
def test_a_release_during_a_recovery_ends_it_on_both_machines(server, tmp_path, monkeypatch, released_by):
    setup = Setup(tmp_path)
    cluster = api.launch(name="both", setup=setup.script, **SMALL)
    with watching(cluster, server) as watcher:
        preempt(cluster.record)
        setup.stalled()
        await_verdicts(monkeypatch, 1)
        acc("down", "both", env=server if released_by == "the recoverer" else None)
        assert "both has ended" in watcher.communicate(timeout=60)[0]
    assert_called_off(cluster)
    assert len(setup.clusters()) == 2 and not any(map(processes.find, setup.clusters()))
    monkeypatch.setenv("ACC_HOME", server["ACC_HOME"])
    assert nothing_is_left()


def test_a_release_waits_for_the_watchers_of_a_hub_that_has_just_restarted(server):
    cluster = api.launch(name="restarted", **SMALL)
    onlooker = acc_jupyter.Cluster(cluster.record)
    with watching(cluster, server) as watcher:
        watcher.send_signal(signal.SIGSTOP)
        (hub,) = runtime_processes(cluster, "hub.main")
        hub.kill()
        cluster.describe()
        releasing = threads.start(cluster.down)
        wait_for(lambda: onlooker.standing().retired)
        assert concurrent.futures.wait([releasing], timeout=1).not_done
        watcher.send_signal(signal.SIGCONT)
        assert "restarted has ended" in watcher.communicate(timeout=30)[0]
    releasing.result()
    assert nothing_is_left()


def test_a_release_that_cannot_reach_the_recoverer_says_so(server, capsys):
    cluster = api.launch(name="unheard", **SMALL)
    with watching(cluster, server):
        pass
    preempt(cluster.record)
    cluster.down()
    assert "end any `acc watch` of it on another machine" in capsys.readouterr().err


@pytest.mark.parametrize("absence", ["offline", "asleep"])
def test_a_release_that_this_machine_was_away_for_is_not_taken_for_a_loss(server, monkeypatch, absence):
    cluster, looks = api.launch(name="missed", **SMALL), []

    def no_answer(*_):
        looks.append(None)
        raise InfraError("There is no route.", "wait.")

    with monkeypatch.context() as away, contextlib.ExitStack() as asleep:
        if absence == "offline":
            away.setattr(cluster, "take_note", no_answer)
            away.setattr(Sim, "inspect", no_answer)
            wait_for(lambda: len(looks) > 2)
        else:
            monkeypatch.setattr(losses, "UNTOLD_S", 0)
            asleep.enter_context(cluster.guard._looking)
        # As another machine does once it has given up telling this one.
        planner.provider("sim").release(cluster.record)
        wait_for(lambda: not cluster.connected)
    with pytest.raises(acc_jupyter.NoCluster):
        cluster.run("pass")
    assert list(state.folder("hosts").iterdir()) == []


def test_a_loss_during_a_recovery_is_not_taken_for_a_release(server, tmp_path):
    setup = Setup(tmp_path)
    cluster = api.launch(name="twice", setup=setup.script, **SMALL)
    preempt(cluster.record)
    processes.end(setup.stalled())
    assert cluster.run("print(1)").stdout == ["1\n"]
    assert cluster.record.id == setup.clusters()[2]
