"""A seeded mix of cells, transfers and restarts under link cuts, hub kills and lost notebooks, checked against a model.

ACC_FAULT_STEPS makes the run longer. It prints how many faults it injected.
"""

import os
import threading
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import acc_jupyter as acc
from acc_jupyter import state
from acc_jupyter.providers.sim import Sim
from acc_jupyter.remote import processes
from tests.proxy import Proxy
from tests.support import GLOBAL_SUM, runtime_processes

STEPS = int(os.environ.get("ACC_FAULT_STEPS", "40"))
FAULTS = st.lists(st.tuples(st.sampled_from(["cut", "hub"]), st.integers(0, 120)), max_size=2)
"""What breaks, and how many milliseconds after the action begins."""


@pytest.mark.timeout(120 + 3 * STEPS)
def test_nothing_is_lost_repeated_wrong_or_left(acc_home, monkeypatch):
    record = acc.launch(name="campaign", infra="sim", accelerators="v4-16", ray=False).record
    proxy = Proxy(record.site.port)
    monkeypatch.setattr(Sim, "connect", lambda self, record: proxy.connect())
    injected = []

    class Campaign(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.notebooks = [acc.Cluster(record), acc.Cluster(record)]
            self.notebooks[0].run(f"{GLOBAL_SUM}import time\nruns, pushed = 0, np.zeros(1)", quiet=True)
            self.runs = self.pushed = 0

        def inject(self, faults):
            for fault, delay_ms in faults:
                time.sleep(delay_ms / 1000)
                victims = runtime_processes(self.notebooks[0], "hub.main") if fault == "hub" else []
                for hub in victims:
                    hub.kill()
                if fault == "cut":
                    proxy.cut()
                injected.extend([fault] * (fault == "cut" or len(victims)))

        def under(self, faults, action):
            (thread := threading.Thread(target=self.inject, args=(faults,))).start()
            try:
                return action()
            finally:
                thread.join()

        @rule(who=st.integers(0, 1), faults=FAULTS)
        def cell(self, who, faults):
            code = "runs += 1\nfor i in range(10):\n    print(i, float(spread(np.full(8, runs)).sum()))\n    time.sleep(0.005)"
            result = self.under(faults, lambda: self.notebooks[who].run(code, quiet=True))
            self.runs += 1
            assert result.stdout == ["".join(f"{i} {8.0 * self.runs}\n" for i in range(10))] * 2

        @rule(who=st.integers(0, 1), faults=FAULTS)
        def cell_that_raises(self, who, faults):
            with pytest.raises(acc.RemoteError, match=r"ZeroDivisionError.*hosts 0-1"):
                self.under(faults, lambda: self.notebooks[who].run("runs += 1\ntime.sleep(0.1)\n1 / 0", quiet=True))
            self.runs += 1

        @rule(who=st.integers(0, 1), size=st.sampled_from([10, 2**22]), faults=FAULTS)
        def push_run_and_pull(self, who, size, faults):
            self.runs += 1
            sent = np.full(size, self.runs)
            values = {"push": {"pushed": sent}, "pull": ["back"], "quiet": True}
            result = self.under(faults, lambda: self.notebooks[who].run("runs += 1\nback = pushed + 1", **values))
            assert np.array_equal(result.values["back"], sent + 1)
            self.pushed = self.runs

        @rule(who=st.integers(0, 1), faults=FAULTS)
        def lose_a_notebook_during_its_cell(self, who, faults):
            self.notebooks[who].run_in_background("runs += 1\nprint('begun')\ntime.sleep(0.1)", quiet=True)
            self.notebooks[who].describe()  # answered after the cell was taken
            self.under(faults, self.notebooks[who].disconnect)
            injected.append("notebook")
            self.runs += 1

        @rule(faults=FAULTS)
        def restart(self, faults):
            self.under(faults, self.notebooks[0].restart)
            self.notebooks[1].run(
                f"{GLOBAL_SUM}import time\nassert 'runs' not in globals()\nruns, pushed = 0, np.zeros(1)", quiet=True
            )
            self.runs = self.pushed = 0

        @invariant()
        def every_cell_ran_once_on_every_host(self):
            result = self.notebooks[1].run("print(runs, int(pushed[-1]))", quiet=True)
            assert result.stdout == [f"{self.runs} {self.pushed}\n"] * 2

        def teardown(self):
            for notebook in self.notebooks:
                notebook.disconnect()

    limits = {"max_examples": max(2, STEPS // 30), "stateful_step_count": 30}
    run_state_machine_as_test(
        Campaign, settings=settings(**limits, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    )
    print({fault: injected.count(fault) for fault in set(injected)})
    assert injected
    acc.down("campaign")
    proxy.close()
    assert processes.find(record.id) == [] and state.names() == []
