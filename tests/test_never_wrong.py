"""Either the hosts are known to be in step, or whatever could be wrong is refused."""

import pytest

from tests.support import GLOBAL_SUM

SETUP = f"""{GLOBAL_SUM}
import time
me = jax.process_index()
add_up = jax.jit(lambda x: x.sum())
ones, hundreds = spread(np.ones(8, "float32")), spread(np.full(8, 100, "float32"))
weights = {{"w": spread(np.arange(8.0)), "history": [1.5]}}
total = add_up(ones)
float(total), float(add_up(ones))
"""


@pytest.fixture
def nb(two_hosts):
    if two_hosts.attempt(f"%%acc_run\n{SETUP}").ename:
        two_hosts.run("%acc_restart")
        two_hosts.remote(SETUP)
    return two_hosts


def assert_in_step(nb):
    assert nb.remote("print(float(add_up(ones)))").stdout == "[hosts 0-1] 8.0\n"


def assert_refused(nb):
    assert nb.fail("%%acc_run\nprint(float(add_up(ones)))").ename == "OutOfStep"


def test_what_is_harmless_costs_nothing(nb):
    assert "NameError" in nb.fail("%%acc_run\nfloat(add_up(ones))\ntypo").error
    assert "(on hosts 0-1)" in nb.fail("%%acc_run\ntime.sleep(3 * me)\nadd_up(ones)\ntypo").error
    assert nb.remote("print(float(total))", "--hosts 0").stdout == "[host 0] 8.0\n"
    assert nb.remote("if me == 0: print(jax.numpy.ones(2).sum())").stdout == "[host 0] 2.0\n"
    assert "(on host 1)" in nb.fail("%%acc_run\nif me == 1: 1 / 0\ntime.sleep(600)").error
    assert_in_step(nb)


@pytest.mark.parametrize("call", ["add_up(hundreds)", "hundreds * 7", "compiled(hundreds)"])
def test_a_cell_on_some_hosts_cannot_begin_a_joint_computation(nb, call):
    nb.remote("compiled = add_up.lower(ones).compile()\ncompiled(ones), compiled(ones);")
    assert "needs hosts 0-1" in nb.fail(f"%%acc_run --hosts 0\n{call}").error
    assert_in_step(nb)


def test_a_collective_entered_alone_never_pairs_with_a_later_one(nb):
    error = nb.fail("%%acc_run\nif me == 0:\n    lonely = add_up(hundreds)\n    float(lonely)").error
    assert "host 0 launched 1 more joint computation than host 1" in error
    assert_refused(nb)

    nb.run("%acc_pull weights")
    assert nb.value("(weights['w'].tolist(), weights['history'])") == (list(range(8)), [1.5])
    assert nb.fail("%acc_pull lonely").ename == "OutOfStep"
    assert nb.remote("print(me)", "--hosts 1").stdout == "[host 1] 1\n"
    assert "was not started" in nb.fail("%%acc_run --hosts 1\nfloat(add_up(ones))").error
    nb.run("%acc_restart")
    nb.remote(SETUP)
    assert_in_step(nb)


def test_values_from_mismatched_collectives_cannot_be_pulled(nb):
    nb.remote("log = []\nalias = {'log': log}\ntable = np.zeros(3)\ndef note(x): log.append(x); table[0] = x")
    code = "if me == 0: add_up(hundreds)\nwrong = add_up(ones)\nif me == 1: wrong = float(wrong); note(wrong)"
    cell = nb.fail(f"%%acc_run --out wrong\n{code}")
    assert cell.ename == "OutOfStep"
    assert nb.value("'wrong' in globals()") is False
    for name in ("wrong", "log", "alias", "table"):
        assert nb.fail(f"%acc_pull {name} --hosts 1").ename == "OutOfStep", name
    assert nb.pulled("ones") == [1] * 8


def test_different_computations_of_one_shape_are_noticed(nb):
    assert "different joint computations" in nb.fail("%%acc_run\n(ones + 1 if me else ones - 1);").error
    assert_refused(nb)


def test_an_error_on_one_host_ends_the_cell_and_can_be_debugged(nb):
    error = nb.fail("%%acc_run\nif me == 1:\n    raise ValueError('bad shard')\nfloat(add_up(ones))").error
    assert "bad shard" in error and "(on host 1)" in error and "out of step" in error
    assert "[host 1] 1001" in nb.run("%acc_debug", answers=["p me + 1000", "q"]).stdout
    assert_refused(nb)


def test_debug_nans_does_not_switch_the_count_off(nb):
    nb.remote("with jax.debug_nans(True): add_up(ones)\njax.config.update('jax_debug_nans', False)")
    assert nb.fail("%%acc_run\nif me == 0: add_up(hundreds)").ename == "OutOfStep"


def test_a_host_that_runs_far_ahead_does_not_deadlock_the_simulation(nb):
    nb.remote(
        "advance, w = jax.jit(lambda w: w + w.mean() / w.mean(), donate_argnums=0), ones * 1\nfor step in range(1000):\n    time.sleep(0.004 * me)\n    w = advance(w)"
    )
    assert nb.pulled("w") == [1001] * 8


LOOPS = {
    "steps": "for step in range(10**6):\n{}",
    "epochs": "for epoch in range(10**3):\n  for step in range(10**5):\n{}",
    "inside with": "with mesh:\n  while True:\n{}",
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_an_interrupted_training_loop_stops_every_host_at_the_same_step(nb, loop):
    nb.remote("advance = jax.jit(lambda w: w + w.mean() / w.mean(), donate_argnums=0)\nw, done = ones * 1, 0")
    body = "    time.sleep(0.02 * me)\n    w = advance(w)\n    for _ in range(me + 1): pass\n    done += 1\n    print('step', done)"
    for _ in range(2):
        assert (
            nb.interrupt_after(f"%%acc_run\n{loop.format(body)}", "step").error
            == "KeyboardInterrupt: Stopped on the hosts too."
        )
        first, second = nb.pulled("done", "--hosts all")
        assert first == second > 0
        assert nb.pulled("w") == [1 + first] * 8
    assert_in_step(nb)


def test_a_loop_inside_a_function_stops_at_the_same_launch(nb):
    nb.remote(
        "def train():\n    while True:\n        time.sleep(0.02 * me)\n        add_up(ones)\n        print('step')"
    )
    nb.interrupt_after("%%acc_run\ntrain()", "step")
    assert_in_step(nb)


def test_stopping_inside_a_function_keeps_the_weights_that_were_donated(nb):
    nb.remote(
        "advance, box = jax.jit(lambda w: w + 1, donate_argnums=0), [ones * 1]\ndef fit():\n    while True:\n        box[0] = advance(box[0])\n        time.sleep(0.01 + 0.02 * me)\n        print('step')"
    )
    nb.interrupt_after("%%acc_run\nfit()", "step")
    nb.remote("w = box[0]")
    weights = nb.pulled("w")
    assert weights == [weights[0]] * 8 and weights[0] > 1
    assert_in_step(nb)


def test_a_stall_says_which_hosts_are_where(nb):
    cell = nb.start("%%acc_run\nif me == 1:\n    time.sleep(600)")
    nb.until(lambda: "time.sleep(600)" in cell.stderr)
    assert "Finished on host 0, and still running on\nhost 1:" in cell.stderr
    nb.manager.interrupt_kernel()
    nb.finish(cell)
    assert_in_step(nb)


def test_a_kernel_killed_for_memory_is_named_and_the_others_keep_their_variables(nb):
    error = nb.fail("%%acc_run\nimport os\nif me == 0: os.kill(os.getpid(), 9)\ntime.sleep(600)").error
    assert "host 0" in error and "SIGKILL" in error
    assert nb.fail("%%acc_run\nran = True").ename == "KernelDied"
    nb.listen(1)
    assert nb.remote("print(float(total))", "--hosts 1").stdout == "[host 1] 8.0\n"
    assert "not all of them hold their part" in nb.fail("%acc_pull ones --hosts 1").error
    assert "no variable 'ran'" in nb.fail("%acc_pull ran --hosts 1").error
