"""On one host, a remote cell gives what a local one does."""

import re
import urllib.request

import pytest

from tests.notebook import Notebook

SAME = {
    "result": "x = 20\nx + 1",
    "no result": "x + 1;",
    "last result": "41 + 1\n",
    "underscore": "_ + 1",
    "streams": "import sys\nprint('out')\nsys.stdout.flush()\nprint('err', file=sys.stderr)",
    "unfinished line": "print('no newline', end='')",
    "unicode": "print('é中🙂' * 30000)",
    "order": "from IPython.display import HTML, display\nfor i in range(20):\n    print(i)\n    display(HTML(f'<b>{i}</b>'))",
    "update": "handle = display('before', display_id='fixed')\nhandle.update('after')",
    "clear": "from IPython.display import clear_output\nprint('gone')\nclear_output(wait=True)\nprint('here')",
    "json": "from IPython.display import JSON\nJSON({'a': [1, 2.5, None]})",
    "pandas": "import pandas as pd\npd.DataFrame({'a': [1, 2], 'b': ['x', '<y>']})",
    "figure then table": "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\npd.DataFrame({'a': [1]})",
    "figure at the end": "plt.plot([3, 1])\n'text first'",
    "logging": "import logging\nlogging.getLogger('mine').warning('careful')",
    "warning": "import warnings\nwarnings.warn_explicit('old', UserWarning, 'file.py', 7)",
    "thread": "import threading\nt = threading.Thread(target=print, args=('from a thread',))\nt.start(); t.join()",
    "bang": "name = 'you'\n!echo hello {name}",
    "capture": "lines = !printf 'a\\nb'\nlist(lines)",
    "cell magic": "%%bash\necho from bash",
    "line magic": "%env SOME_VARIABLE=1",
    "capture magic": "%%capture kept\nprint('hidden')",
    "await": "import asyncio\nawait asyncio.sleep(0.01)\n'awaited'",
    "usage": "print(kept.stdout)",
    "long line": "print('x' * 100_000)",
    "in a notebook": "type(get_ipython()).__name__",
}


def outputs(cell):
    found = []
    for message in cell.messages:
        kind, content = message["msg_type"], message["content"]
        if kind == "stream" and found and found[-1][0] == content["name"]:
            found[-1] = content["name"], found[-1][1] + content["text"]
        elif kind == "stream":
            found.append((content["name"], content["text"]))
        elif kind in ("display_data", "update_display_data", "execute_result"):
            found.append((kind, content["data"], content["metadata"], content.get("transient") or {}))
        elif kind == "clear_output":
            found.append((kind, content))
    return found


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with Notebook(tmp_path_factory.mktemp("local")) as notebook:
        yield notebook


@pytest.mark.parametrize("auto", [False, True], ids=["acc_run", "acc_auto"])
def test_the_same_notebook_gives_the_same_outputs(one_host, local, auto):
    one_host.run(f"%acc_auto {'on' if auto else 'off'}")
    try:
        seen = 0
        for name, code in SAME.items():
            expected = outputs(local.run(code))
            assert outputs(one_host.run(code) if auto else one_host.remote(code)) == expected, name
            seen += len(expected)
        assert seen > 60
    finally:
        one_host.run("%acc_auto off")
    assert one_host.fail("kept").ename == "NameError"


def test_native_code_and_subprocesses_are_heard_in_order(one_host):
    cell = one_host.remote(
        "import ctypes, os, subprocess\nprint('python')\nos.system('echo shell')\n"
        "subprocess.run(['sh', '-c', 'echo child >&2'])\nctypes.CDLL(None).puts(b'C');"
    )
    assert (cell.stdout, cell.stderr) == ("python\nshell\nC\n", "child\n")


@pytest.mark.parametrize("code", ["def f():\n    return 1 / 0\nf()", "x = = 1", "raise SystemError('é')"])
def test_a_traceback_reads_as_it_would_locally(one_host, local, code):
    def plain(cell):
        return re.sub(r"In\[\d+\]", "In[n]", cell.error)

    here, there = local.fail(code), one_host.fail(f"%%acc_run\n{code}")
    assert plain(there) == plain(here)
    assert (there.ename, there.reply["evalue"].partition(":")[0]) == ("RemoteError", here.ename)


@pytest.mark.parametrize(
    "code", ["raise ValueError('\\udc80')", "raise SystemExit(3)", "raise type('E', (Exception,), {'__str__': None})"]
)
def test_no_exception_costs_the_variables(one_host, code):
    assert one_host.fail(f"%%acc_run\nsafe = 1\n{code}").ename == "RemoteError"
    assert one_host.pulled("safe") == 1


def test_input_and_passwords(one_host):
    cell = one_host.remote("import getpass\nprint(input('Name? '), len(getpass.getpass()))", answers=["Ada", "hunter2"])
    assert (one_host.prompts, cell.stdout) == (["Name? ", "Password: "], "Ada 7\n")


def test_the_debugger_opens_where_the_cell_raised(one_host):
    one_host.fail("%%acc_run\ndef f(clue):\n    1 / 0\nf(1234)")
    assert "2468" in one_host.run("%acc_debug", answers=["p clue * 2", "q"]).stdout


def test_widgets_are_live_in_both_directions(one_host):
    cell = one_host.remote(
        "import ipywidgets\nslider = ipywidgets.IntSlider(3)\n"
        "slider.observe(lambda change: print('moved to', change.new), 'value')\nslider"
    )
    model = cell.of("execute_result")[0]["data"]["application/vnd.jupyter.widget-view+json"]["model_id"]
    assert next(c for c in cell.of("comm_open") if c["comm_id"] == model)["data"]["state"]["value"] == 3
    assert one_host.send_to_widget(model, {"value": 9}).stdout == "moved to 9\n"
    updates = one_host.remote("slider.value += 1").of("comm_msg")
    assert [(update["comm_id"], update["data"]["state"]) for update in updates] == [(model, {"value": 10})]


def test_an_output_widget_captures_under_this_notebooks_request(one_host):
    cell = one_host.remote("import ipywidgets\nwith ipywidgets.Output():\n    print('inside')")
    assert [update["data"]["state"]["msg_id"] for update in cell.of("comm_msg")] == [cell.id, ""]


def test_tqdm(one_host):
    assert "100%" in one_host.remote("import tqdm\nfor _ in tqdm.tqdm(range(3)): pass").stderr
    cell = one_host.remote("from tqdm.auto import trange\nfor _ in trange(3): pass")
    assert "application/vnd.jupyter.widget-view+json" in cell.of("display_data")[0]["data"]


def test_a_threads_late_output_stays_with_its_cell(one_host):
    first = one_host.remote("import threading\nthreading.Timer(0.5, print, ['late']).start()")
    second = one_host.run("import time; time.sleep(1)")
    one_host.until(lambda: first.stdout + second.stdout)
    assert (first.stdout, second.stdout) == ("late\n", "")


def test_completion_and_help_know_remote_names(one_host):
    one_host.remote("def only_on_the_host(a):\n    'Its docstring.'")
    assert one_host.complete("%%acc_run\nonly_on_the") == ["only_on_the_host"]
    assert one_host.complete("only_on_the") == []
    assert "Its docstring." in one_host.inspect("%%acc_run\nonly_on_the_host(")
    one_host.run("%acc_auto on")
    try:
        assert one_host.complete("only_on_the_host.__do") == [".__doc__"]
        assert "Its docstring." in one_host.run("only_on_the_host?").of("display_data")[0]["data"]["text/plain"]
        assert one_host.run("%%acc_local\n'only_on_the_host' in globals()").result == "False"
        assert one_host.fail("%%acc_local\n1 / 0").of("error")[0]["ename"] == "ZeroDivisionError"
    finally:
        one_host.run("%acc_auto off")


def test_an_interrupt_stops_the_remote_loop(one_host):
    code = "%%acc_run\nimport time\ni = 0\nwhile True:\n    i += 1\n    print(i)\n    time.sleep(0.01)"
    cell = one_host.interrupt_after(code, "5\n")
    assert cell.error.startswith("KeyboardInterrupt")
    stopped_at, printed = one_host.pulled("i"), cell.stdout
    one_host.listen(1)
    assert (one_host.pulled("i"), cell.stdout) == (stopped_at, printed)


def test_a_flood_is_cut_can_be_interrupted_and_stays_whole_in_the_log(one_host):
    cell = one_host.remote("for i in range(1_000_000): print(i)\n'the result'")
    assert len(cell.stdout) < 300_000
    assert cell.stdout.endswith("999998\n999999\n") and cell.result == "'the result'"
    assert "%acc_logs has all of it" in cell.stderr
    assert one_host.run("%acc_logs").stdout == "".join(f"{i}\n" for i in range(1_000_000))
    assert one_host.cluster.run("print('y\\n' * 10**6, end='')", quiet=True).stdout == ["y\n" * 10**6]
    endless = one_host.interrupt_after("%%acc_run\nwhile True: print('flood')", "flood")
    assert endless.error.startswith("KeyboardInterrupt")
    assert one_host.remote("print('next')").stdout == "next\n"


def test_a_background_cell_leaves_the_notebook_free(one_host, tmp_path):
    gate = tmp_path / "gate"
    code = f"import os, time\nwhile not os.path.exists('{gate}'): time.sleep(0.02)\nprint('through')\nlater = 5"
    cell = one_host.remote(code, "--background --out later")
    assert one_host.value("1 + 1") == 2
    assert "line 2" in one_host.run("%acc_stacks").stdout
    gate.touch()
    one_host.until(lambda: cell.stdout == "through\n")
    one_host.until(lambda: one_host.value("globals().get('later')") == 5)


def test_a_forwarded_port_reaches_a_server_on_the_host(one_host):
    one_host.remote(
        "import http.server, pathlib, threading\npathlib.Path('page.txt').write_text('hello')\n"
        "server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=server.serve_forever, daemon=True).start()\nport = server.server_port",
        "--out port",
    )
    url = one_host.run("%acc_forward {port}").result.split()[0]
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}page.txt").read() == b"hello"
    assert "Nothing listens on port 1 " in one_host.fail("%acc_forward 1").error


def test_native_code_that_ignores_an_interrupt_gives_the_notebook_back(one_host):
    one_host.remote("precious = 7")
    code = "%%acc_run\nimport signal, time\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\nprint('in')\ntime.sleep(600)"
    assert "still running on host 0" in one_host.interrupt_after(code, "in").error
    assert "time.sleep(600)" in one_host.run("%acc_stacks").stdout
    assert one_host.fail("%%acc_run\n1").ename == "DevicesBusy"
    assert one_host.pulled("precious") == 7
    one_host.run("%acc_restart")
    assert "NameError" in one_host.fail("%%acc_run\nprecious").error


def test_a_crash_is_reported_with_its_signal_and_last_output_and_nothing_restarts_unasked(one_host):
    error = one_host.fail("%%acc_run\nimport ctypes\nprint('last words')\nctypes.string_at(0)").error
    assert "SIGSEGV" in error and "last words" in error and "string_at" in error
    assert one_host.fail("%%acc_run\n1").ename == "KernelDied"
    one_host.run("%acc_restart")
    assert one_host.remote("1").result == "1"
