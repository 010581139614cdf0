"""A cell that does nothing, one over a slow link, and one that prints."""

import random
import tempfile
from pathlib import Path

from acc_jupyter import state
from benchmarks.report import duration, hosts_label, median_times
from benchmarks.sides import NAME, acc, fresh_notebook, our_notebook, peer_notebook, slice_of
from tests.proxy import Proxy

ROUND_TRIP_S = 0.05


def empty(report):
    for hosts in report.sizes([1, 4], []):
        with our_notebook(slice_of(hosts)) as ours, peer_notebook(hosts) as peer:
            report.compare(
                f"Empty cell, {hosts_label(hosts)}",
                target=3,
                rounds=5,
                peer=lambda: peer.time("magic('px', '--block', 'pass')", 100),
                magic=lambda: ours.time("magic('acc_run', '', 'pass')", 100),
                python=lambda: ours.time("cluster.run('pass')", 100),
                script=lambda: peer.time_script("view.execute('pass', block=True)"),
                acc=lambda: acc("run", "pass"),
            )


def _edit_and_run(notebook, module, size, expression):
    factor = random.randrange(10**6)
    module.write_text(f"FACTOR = {factor}")
    notebook.run(f"small, code = [1] * {size}, 'import factor; large = [each * factor.FACTOR for each in small]'")
    seconds = notebook.time(expression)
    assert notebook.value("large") == [factor] * size
    return seconds


def over_a_slow_link(report):
    expressions = {
        "magic": "magic('acc_run', '--in small --out large', code)",
        "Python": "globals().update(cluster.run(code, push={'small': small}, pull=['large']).values)",
    }
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as home:
        (module := Path(work, "factor.py")).touch()
        with our_notebook(f"{slice_of(1)}workdir: .", work) as near:
            proxy = Proxy(near.cluster.record.site.port)
            with fresh_notebook(ACC_HOME=proxy.home(state.home() / "clusters" / f"{NAME}.json", Path(home))) as far:
                far.run(f"import acc_jupyter\ncluster = acc_jupyter.attach({NAME!r})\ncluster.run('pass')")
                proxy.delay_s = ROUND_TRIP_S / 2
                for size in report.sizes([1000], [10_000]):
                    sides = {
                        name: lambda size=size, each=each: _edit_and_run(far, module, size, each)
                        for name, each in expressions.items()
                    }
                    report.note(
                        f"An edit, a cell, and {size:,} numbers each way, over a round trip of {duration(ROUND_TRIP_S)}",
                        ", ".join(f"{name} {duration(seconds)}" for name, seconds in median_times(sides, 9).items()),
                    )
            proxy.close()


def _compare_output(report, ours, peer, hosts, lines, rounds):
    first = random.randrange(10**6)
    code = f"for step in range({first}, {first + lines}): print('step', step)"
    report.compare(
        f"{lines:,} printed lines, {hosts_label(hosts)}",
        target=2,
        rounds=rounds,
        peer=lambda: peer.time(f"(magic('px', '--block --no-stream', {code!r}), client.purge_local_results('all'))"),
        magic=lambda: ours.time(f"magic('acc_run', '', {code!r})"),
        python=lambda: ours.time(f"cluster.run({code!r})"),
        script=lambda: peer.time_script(f"view.execute({code!r}, block=True).display_outputs()"),
        acc=lambda: acc("run", code),
    )
    whole = "".join(f"step {step}\n" for step in range(first, first + lines))
    assert ours.cluster.run(code, quiet=True).stdout == [whole] * hosts, "the log lacks lines"


def output(report):
    for hosts in (1, 4):
        with our_notebook(slice_of(hosts)) as ours, peer_notebook(hosts) as peer:
            for lines, rounds in report.sizes([(100_000, 5)], [(1_000_000, 3 if hosts == 1 else 1)]):
                _compare_output(report, ours, peer, hosts, lines, rounds)
