"""Two notebooks use one cluster while things break, and a model says what each must see.

Every wait has a deadline, so a call that hangs fails the run. ACC_FAULTS sets how many faults to inject,
and ACC_FAULT_SEED which. Such a run is a long one, and has more of the faults that take time.
"""

import collections
import contextlib
import itertools
import json
import os
import re
import signal
import sys
import threading
import time

import psutil
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import acc_jupyter as acc
from acc_jupyter import kits, state
from acc_jupyter.link.connection import SILENCE_S
from acc_jupyter.protocol import archives
from acc_jupyter.remote import processes
from acc_jupyter.units import parse_hosts
from tests.notebook import Notebook
from tests.support import GLOBAL_SUM, runtime_processes, wait_for

NAME = "campaign"
WHO = st.integers(0, 1)
DELAY_MS = st.integers(0, 300)
SEED = 47
"""Each example keeps to a few kinds of step, so a short run needs a seed whose first ones differ."""
LONG = "ACC_FAULTS" in os.environ
SILENCES_S = {"short silence": SILENCE_S / 2, "long silence": SILENCE_S + 3} if LONG else {"short silence": 0.5}
KINDS = st.sampled_from([*["link cut", "hub kill"] * 3, *SILENCES_S])
FAULTS = st.lists(st.tuples(KINDS, DELAY_MS), min_size=1, max_size=3)
"""What breaks, and how many milliseconds after the action begins or the last fault."""
SET_UP = f"%%acc_run --setup\n{GLOBAL_SUM}import time\nran, pushed = [], np.zeros(1)"
LINES = 10
slow = precondition(lambda machine: machine.steps % 3 == 2)
"""For steps that take many seconds, which would leave little time for the rest."""
slow_unless_long = precondition(lambda machine: True) if LONG else slow


def shown(*cells):
    """Each host's own lines, however they were grouped."""
    found = re.findall(r"^\[hosts? ([\d,-]+)\] (.*)$", "".join(cell.stdout for cell in cells), re.MULTILINE)
    return [[text for hosts, text in found if host in parse_hosts(hosts, 2)] for host in (0, 1)]


def counting(token, pause_s=0.02):
    """A cell whose every line takes both hosts to compute, and those lines."""
    code = f"""%%acc_run
ran.append({token})
for i in range({LINES}):
    print({token}, int(spread(np.full(jax.device_count(), {token} + i)).sum()) // jax.device_count())
    time.sleep({pause_s})"""
    return code, [f"{token} {token + i}" for i in range(LINES)]


class World:
    """What outlasts one example: the notebooks, the cluster and the count of faults."""

    def __init__(self, spec, folder):
        self.folder = folder
        (folder / "work").mkdir()
        self.launch_cell = f"%%acc_launch {NAME}\n{json.dumps(spec | {'recover': True, 'workdir': 'work'})}"
        self.injected, self.clusters, self.tokens = collections.Counter(), set(), itertools.count(1)
        self.notebooks = [self._notebook(), self._notebook()]
        self.ran, self.pushed = [], 0

    def _notebook(self):
        notebook = Notebook(self.folder)
        notebook.run("import numpy as np, tests.proxy\ntests.proxy.break_links_on_signal('silence')")
        # Hosts are lost far more often here than anyone would pay for.
        notebook.run("import acc_jupyter.recovery.procedure as p; p.MOST_LOSSES_AN_HOUR = 1000")
        return notebook

    @property
    def record(self):
        if record := state.load(NAME):
            self.clusters.add(record.id)
        return record

    def kill_notebook(self, who):
        self.notebooks[who].kill()
        self.notebooks[who].__exit__()
        self.injected["notebook kill"] += 1
        self.notebooks[who] = self._notebook()

    def kill_host(self, rank):
        processes.end(f"{self.record.id}/{rank}")
        self.injected["host kill"] += 1

    def _signal(self, number, fault):
        for notebook in self.notebooks:
            os.kill(notebook.manager.provisioner.pid, number)
        self.injected[fault] += 1

    def _inject(self, faults):
        for fault, delay_ms in faults:
            time.sleep(delay_ms / 1000)
            if fault in SILENCES_S:
                archives.save(str(SILENCES_S[fault]).encode(), self.folder / "silence")
                self._signal(signal.SIGUSR1, fault)
            elif fault == "link cut":
                self._signal(signal.SIGUSR2, fault)
            elif record := self.record:
                for hub in runtime_processes(acc.Cluster(record), "hub.main")[:1]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        hub.kill()
                        self.injected[fault] += 1

    @contextlib.contextmanager
    def under(self, faults):
        (thread := threading.Thread(target=self._inject, args=(faults,))).start()
        try:
            yield
        finally:
            thread.join()

    def set_up(self, who):
        self.notebooks[who].run(SET_UP)
        self.ran, self.pushed = [], 0

    def launch(self, first=0):
        for who in (first, 1 - first):
            self.notebooks[who].run(self.launch_cell)
        self.set_up(first)

    def assert_nothing_is_left(self):
        assert (state.names(), kits.orphans()) == ([], {})
        wait_for(lambda: not any(map(processes.find, self.clusters)))


class Campaign(RuleBasedStateMachine):
    def __init__(self, world, failures):
        super().__init__()
        assert not failures, "a failure cannot be replayed, since the world has moved on"
        self.world, self._failures, self.steps = world, failures, 0

    def teardown(self):
        if isinstance(error := sys.exception(), Exception):
            self._failures.append(error)

    def note(self, *words):
        self.steps += 1
        print(time.strftime("%T"), sum(self.world.injected.values()), *words, flush=True)

    @rule()
    def rest(self):
        """The simplest step, and so all that the first example of each run does."""
        self.steps += 1

    @rule(who=WHO, faults=FAULTS)
    def cell(self, who, faults):
        self.note("cell", who, faults)
        code, lines = counting(token := next(self.world.tokens))
        with self.world.under(faults):
            assert shown(self.world.notebooks[who].run(code)) == [lines] * 2
        self.world.ran.append(token)

    @rule(who=WHO, faults=FAULTS)
    def cell_that_raises(self, who, faults):
        self.note("raise", who, faults)
        token = next(self.world.tokens)
        with self.world.under(faults):
            cell = self.world.notebooks[who].fail(f"%%acc_run\nran.append({token})\ntime.sleep(0.2)\n1 / 0")
        assert "ZeroDivisionError" in cell.error and "hosts 0-1" in cell.error
        self.world.ran.append(token)

    @rule(faults=FAULTS)
    def cells_from_both_notebooks_at_once(self, faults):
        self.note("both", faults)
        world, tokens = self.world, [next(self.world.tokens) for _ in range(2)]
        with world.under(faults):
            cells = [nb.start(counting(token)[0]) for nb, token in zip(world.notebooks, tokens, strict=True)]
            for notebook, cell, token in zip(world.notebooks, cells, tokens, strict=True):
                assert shown(notebook.finish(cell)) == [counting(token)[1]] * 2, cell.error
        world.ran += tokens

    @rule(who=WHO, size=st.sampled_from([10, 2**22]), faults=FAULTS)
    def edit_push_run_and_pull(self, who, size, faults):
        self.note("transfer", who, size, faults)
        world, notebook, token = self.world, self.world.notebooks[who], next(self.world.tokens)
        (world.folder / "work" / "offset").write_text(str(token))
        notebook.run(f"pushed = np.arange({size}) + {token}")
        with world.under(faults):
            notebook.remote(
                f"ran.append({token})\nback = pushed + int(open('offset').read())", "--in pushed --out back"
            )
        assert notebook.value(f"np.array_equal(back, np.arange({size}) + {2 * token})")
        world.ran.append(token)
        world.pushed = token

    @rule(who=WHO, faults=FAULTS)
    def interrupt(self, who, faults):
        self.note("interrupt", who, faults)
        world, notebook, token = self.world, self.world.notebooks[who], next(self.world.tokens)
        cell = notebook.start(
            f"%%acc_run\nran.append({token})\nturns = total = 0\nwhile True:\n    turns += 1\n"
            "    total += int(spread(np.full(jax.device_count(), turns)).sum()) // jax.device_count()\n"
            "    if turns == 3: print('going')\n    time.sleep(0.01)"
        )
        notebook.until(lambda: cell.stdout or cell.idle)
        with world.under([(fault, 3 * delay_ms) for fault, delay_ms in faults]):
            notebook.manager.interrupt_kernel()
            assert "KeyboardInterrupt" in notebook.finish(cell).error
        world.injected["interrupt"] += 1
        world.ran.append(token)
        here, there = shown(notebook.remote("print(turns, total == turns * (turns + 1) // 2)"))
        assert here == there and here[0].endswith("True")

    @rule(who=WHO, faults=FAULTS)
    def kill_a_notebook_during_its_cell(self, who, faults):
        self.note("notebook kill", who, faults)
        world = self.world
        code, lines = counting(token := next(world.tokens), pause_s=0.1)
        cell = world.notebooks[who].start(code)
        world.notebooks[who].until(lambda: cell.stdout or cell.idle)
        world.kill_notebook(who)
        with world.under(faults):
            world.notebooks[who].run(world.launch_cell)
            assert shown(world.notebooks[who].run("%acc_logs")) == [lines] * 2
        world.ran.append(token)

    @rule(who=WHO, faults=FAULTS)
    def restart(self, who, faults):
        self.note("restart", who, faults)
        with self.world.under([(fault, 3 * delay_ms) for fault, delay_ms in faults]):
            self.world.notebooks[who].run("%acc_restart")
        self.world.notebooks[1 - who].remote("assert 'ran' not in globals()")
        self.world.set_up(who)

    @slow
    @rule(who=WHO, ending=st.sampled_from(["runs out", "runs out", "cancel", "host kill"]), rank=WHO, faults=FAULTS)
    def job(self, who, ending, rank, faults):
        self.note("job", who, ending, rank, faults)
        world, notebook, other = self.world, self.world.notebooks[who], self.world.notebooks[1 - who]
        token, first = next(world.tokens), world.record.id
        wait = "" if ending == "runs out" else f'[ "${{ACC_HOST%/*}}" != {first} ] || sleep 600'
        script = f"echo x >>job-{token}; seq {LINES}; sleep 0.2\n{wait}\nwc -l <job-{token}; exit 0"
        with world.under(faults):
            notebook.run(f"%%acc_submit --free\n{script}")
            number = notebook.value("_.id")
            if ending == "cancel":
                other.run(f"%acc_cancel {number}")
        if ending == "host kill":
            world.kill_host(rank)
            wait_for(lambda: (record := world.record) and record.id != first, timeout=120)
        log = other.run(f"%acc_logs {number}")
        *earlier, job = notebook.value("__import__('acc_jupyter').current().jobs().to_dicts()")
        assert (job["id"], job["state"]) == (number, "cancelled" if ending == "cancel" else "succeeded")
        assert all(each["exit_code"] is not None for each in earlier)
        whole = [*map(str, range(1, LINES + 1)), "1"]
        assert all(lines == (whole[: len(lines)] if ending == "cancel" else whole) for lines in shown(log))
        world.set_up(who)

    @slow_unless_long
    @rule(who=WHO, rank=WHO, delay_ms=DELAY_MS, during=st.booleans(), faults=FAULTS)
    def kill_a_host(self, who, rank, delay_ms, during, faults):
        self.note("host kill", who, rank, delay_ms, during, faults)
        world, notebook = self.world, self.world.notebooks[who]
        code, lines = counting(token := next(world.tokens), pause_s=0.2)
        if not during:
            world.kill_host(rank)
        cell = notebook.start(code)
        if during:
            time.sleep(delay_ms / 1000)
            world.kill_host(rank)
        with world.under([(fault, 10 * delay_ms) for fault, delay_ms in faults]):
            notebook.finish(cell)
            notebook.remote("pass")
        world.ran, world.pushed = [], 0
        if cell.reply["status"] == "ok":  # it had not begun, and ran on the new cluster
            assert shown(cell) == [lines] * 2 and "has been recovered" in cell.stderr
            world.ran.append(token)
        else:
            assert "was lost while this ran" in cell.error
            assert all(each == lines[: len(each)] for each in shown(cell))

    @precondition(lambda machine: LONG)
    @rule(ranks=st.tuples(WHO, WHO), delay_ms=st.integers(0, 5000), faults=FAULTS)
    def kill_a_host_and_then_one_of_its_recovery(self, ranks, delay_ms, faults):
        self.note("two host kills", ranks, delay_ms, faults)
        world, first = self.world, self.world.record.id
        world.kill_host(ranks[0])
        wait_for(lambda: (new := world.record) and new.id != first and processes.find(f"{new.id}/1"), timeout=180)
        time.sleep(delay_ms / 1000)
        world.kill_host(ranks[1])
        with world.under([(fault, 10 * delay_ms) for fault, delay_ms in faults]):
            for notebook in world.notebooks:
                cell = notebook.attempt("%%acc_run\npass")
                assert cell.reply["status"] == "ok" or "was lost while this ran" in cell.error, cell.error
        world.ran, world.pushed = [], 0

    @slow
    @rule(who=WHO, killed_after_ms=st.none() | st.integers(0, 3000), faults=FAULTS)
    def release_and_launch(self, who, killed_after_ms, faults):
        self.note("launch", who, killed_after_ms, faults)
        world = self.world
        with world.under(faults[:1]):
            world.notebooks[1 - who].run(f"%acc_down {NAME}")
        world.assert_nothing_is_left()
        if killed_after_ms is not None:
            world.notebooks[who].start(world.launch_cell)
            time.sleep(killed_after_ms / 1000)
            world.kill_notebook(who)
        with world.under([(fault, 5 * delay_ms) for fault, delay_ms in faults[1:]]):
            world.launch(who)

    @invariant()
    def each_cell_ran_once_on_every_host_of_one_cluster(self):
        world = self.world
        for notebook in world.notebooks:
            cell = notebook.remote("print(sorted(ran), int(pushed[0]))")
            assert shown(cell) == [[f"{world.ran} {world.pushed}"]] * 2
        current = world.record.id
        wait_for(lambda: set(filter(processes.find, world.clusters)) == {current})
        world.clusters = {current}


def run(spec, folder, faults):
    """Leaves it to the caller to ask the infra itself whether anything is left."""
    wanted, world, failures = int(os.environ.get("ACC_FAULTS", faults)), World(spec, folder), []
    # The first example is Hypothesis's simplest, and later ones would be near copies of the second.
    limits = settings(
        max_examples=2, stateful_step_count=9, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    try:
        world.launch()
        for number in itertools.count(1000 * int(os.environ.get("ACC_FAULT_SEED", SEED))):
            if sum(world.injected.values()) >= wanted:
                break
            try:
                run_state_machine_as_test(seed(number)(lambda: Campaign(world, failures)), settings=limits)
            except Exception as error:
                raise [*failures, error][0] from None
        world.notebooks[0].run(f"%acc_down {NAME}")
        world.assert_nothing_is_left()
    finally:
        print(dict(world.injected))
        for notebook in world.notebooks:
            notebook.__exit__()
