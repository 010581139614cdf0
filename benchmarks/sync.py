"""One file of many is edited, and the next cell must see it."""

import os
import random
import tempfile
import time
from pathlib import Path

from benchmarks.report import duration, median_times
from benchmarks.sides import acc, our_notebook, peer_notebook, slice_of, time_command


def _project(root, files):
    """Modules of many sizes, about fifty to a folder, in folders of any depth."""
    folders = [root]
    for index in range(files // 50):
        folders.append(random.choice(folders) / f"part{index}")
        folders[-1].mkdir()
    modules = [random.choice(folders) / f"module{index}.py" for index in range(files)]
    for module in modules:
        module.write_text("def f(): return 0\n" + "# filler\n" * random.randrange(400))
    return modules


def _stat_each(paths):
    began = time.perf_counter()
    for path in paths:
        os.stat(path)  # noqa: PTH116
    return time.perf_counter() - began


def _compare(report, here, there, files, rounds):
    modules = _project(here, files)
    edited, paths = random.choice(modules), list(map(os.fsencode, modules))
    load = f"import {'.'.join(edited.relative_to(here).with_suffix('').parts)} as m"
    rsync = ["rsync", "-a", f"{here}/", f"{there}/"]
    time_command(*rsync)

    def after_an_edit(run):
        def side():
            value = random.getrandbits(60)
            time.sleep(1.05)  # rsync and autoreload go by whole seconds
            edited.write_text(f"def f(): return {value}")
            return run(f"assert m.f() == {value}")

        return side

    with our_notebook(f"{slice_of(1)}workdir: .", here) as ours, peer_notebook(1, there) as peer:
        peer.run(f"import subprocess\nrsync = lambda: subprocess.run({rsync}, check=True)")
        peer.run(f"%%px --block\n%load_ext autoreload\n%autoreload 2\n{load}")
        ours.remote(load)
        work = f"Edit one file of {files:,}, then a cell"
        # A client that has been overtaken by another asks for the hosts' list again, so `acc` has rounds of its own.
        sides = {
            "peer": after_an_edit(lambda code: peer.time(f"(rsync(), magic('px', '--block', {code!r}))")),
            "magic": after_an_edit(lambda code: ours.time(f"magic('acc_run', '', {code!r})")),
            "python": after_an_edit(lambda code: ours.time(f"cluster.run({code!r})")),
            "floor": lambda: _stat_each(paths),
        }
        commands = {
            "script": after_an_edit(
                lambda code: (
                    time_command(*rsync) + peer.time_script(f"view.execute({code!r}, silent=False, block=True)")
                )
            ),
            "acc": after_an_edit(lambda code: acc("run", code)),
        }
        figures = median_times(sides, rounds) | median_times(commands, rounds)
    report.row(work, figures, 3, rounds)
    report.note(f"A bare `os.stat` of {files:,} files", duration(figures["floor"]))


def run(report):
    for files, rounds in report.sizes([(5000, 5)], [(50_000, 3)]):
        with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
            _compare(report, Path(here), there, files, rounds)
