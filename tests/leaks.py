"""Plants a secret, uses everything, and looks for it, for the cluster's key and for Ray's token where none may be."""

import contextlib
import threading
from pathlib import Path

import psutil

from acc_jupyter import api, state
from acc_jupyter.protocol.site import ray_token
from tests import support
from tests.notebook import Notebook

STEM = "pl4nted"
SECRET = STEM + "/s3'cr\"et\\+value"
"""Quoting of any kind changes it, and leaves the stem."""

SPEC = """
secrets: [TOKEN]
workdir: .
setup: set -x; echo "$TOKEN"
"""
CELLS = (
    "print(token); print(token, file=sys.stderr); token",
    "print(json.dumps(token)); [token.encode()]",
    "display(HTML(html.escape(token)), JSON({token: [token]}), ipywidgets.Label(token))",
    "!printenv TOKEN",
    "token?",
    "_ = input(token)",
    "warnings.warn(token)",
    "for letter in token: print(letter, end='', flush=True)",
)
SEARCH = """
import pathlib
folder = pathlib.Path.cwd().parent
needles = {"secret": os.environ["TOKEN"][:7], "key": (folder / "key").read_text(), "token": (folder / "ray-token").read_text()}
files = [p for root in (folder, os.environ["RAY_TMPDIR"]) for p in pathlib.Path(root).rglob("*") if p.is_file()]
searched = {path.name for path in files}
found = {(name, path.name) for path in files for name, text in needles.items() if text.strip().encode() in path.read_bytes()}
"""
MEANT = {("key", "key"), ("key", "record.json"), ("token", "ray-token")}


@contextlib.contextmanager
def command_lines():
    """Those of this machine, pods and stand-in VMs included. It samples, so one that lasts under 20 ms may be missed."""
    lines, over = set(), threading.Event()

    def watch():
        looks = {}
        while not over.wait(0.02):
            looks = {pid: looks.get(pid, 0) + 1 for pid in psutil.pids()}
            for pid in [pid for pid, count in looks.items() if count < 5 or count % 50 == 0]:
                with contextlib.suppress(psutil.Error, OSError):
                    lines.add(" ".join(psutil.Process(pid).cmdline()))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield lines
    finally:
        over.set()
        watcher.join()


class Planted:
    """A notebook whose cluster has the secret."""

    def __init__(self, notebook, spec):
        self.notebook, self._launch = notebook, f"%%acc_launch planted\n{spec}{SPEC}"
        self._seen = []
        assert "********" in self.run(self._launch).stderr
        self.cluster = api.get("planted")
        key = self.cluster.record.key
        self._needles = {"secret": STEM, "key": key, "token": ray_token(key.encode())}

    def run(self, code, status="ok"):
        cell = self.notebook.attempt(code, answers=["an answer"] * 4)
        assert cell.reply["status"] == status, cell.error + cell.stderr
        self._seen.append((code, cell))
        return cell

    def found_in(self, content):
        return {name for name, text in self._needles.items() if text in str(content)}

    def use_everything(self):
        imports = "import html, json, os, sys, warnings, ipywidgets\nfrom IPython.display import HTML, JSON"
        self.run(f"%%acc_run\n{imports}\ntoken = os.environ['TOKEN']")
        for code in CELLS:
            assert "********" in str(self.run(f"%%acc_run\n{code}").messages) + str(self.notebook.prompts), code
            assert not self.found_in(self.notebook.prompts)
        assert "********" in self.run("%%acc_run\nraise KeyError(token)", "error").error
        assert "********" in self.notebook.inspect("%%acc_run\ntoken")

        self.run("%%acc_run --out token\n_ = open('saved', 'w').write(token)")
        self.run("import os, ray\nassert token == os.environ['TOKEN']\nray.get(ray.remote(lambda: 1).remote())")
        self.run("%acc_push token\n%acc_download saved ../saved\n%acc_upload ../saved")
        self.run("%%acc_run\nos.remove('saved')")
        for magic in ("logs", "status", "devices", "stacks"):
            self.run(f"%acc_{magic}")
        assert "********" in self.run("%%acc_run\nprint(token); os.abort()", "error").error
        self.run("%%acc_submit --free\nprintenv TOKEN; exit 3")
        assert "********" in support.acc("logs", "planted", "1", check=False).stdout
        self.run("%acc_jobs\n%acc_restart")
        self.search_hosts()

    def search_hosts(self):
        self.run(f"%%acc_run\nimport os\n{SEARCH}")
        for searched, found in zip(*self.cluster.pull("searched", "found", hosts="all"), strict=True):
            assert "raylet.out" in searched and ("key", "key") in found
            assert found <= MEANT, found - MEANT

    def let_it_end(self):
        """By `autostop`, which may come before the launch cell is through."""
        self._seen.append(("autostop", self.notebook.attempt(f"{self._launch}autostop: 1s")))

    def found_under(self, folder):
        """Pairs of what was found and the name of its file."""
        files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
        return {(name, path.name) for path in files for name in self.found_in(_read(path))}

    def search_here(self):
        self.notebook.listen(0.1)
        assert [code for code, cell in self._seen if self.found_in((cell.messages, cell.reply))] == []
        records = {("key", name) for name in ("planted.json", "planted.spare", "sighting.json")}
        assert not (leaked := self.found_under(state.home()) - MEANT - records), leaked


def _read(path):
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes()


@contextlib.contextmanager
def planted(folder: Path, spec: str):
    (folder / "project").mkdir()
    with command_lines() as lines, Notebook(folder / "project", TOKEN=SECRET) as notebook:
        yield (subject := Planted(notebook, spec))
        subject.search_here()
    assert any("gcs_server" in line for line in lines)
    assert [line for line in lines if subject.found_in(line)] == []
