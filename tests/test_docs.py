"""The manual's examples run as written, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from acc_jupyter import spec, state
from acc_jupyter.magics.hardware import HardwareMagics
from tests.notebook import Notebook

ROOT = Path(__file__).parent.parent
PAGES = {page.stem: page for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))}


def examples(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return [text for stated, text in blocks if stated == language]


@pytest.fixture
def here(acc_home, tmp_path, monkeypatch):
    """An empty folder, with `acc` on the path. Each example must release what it launches."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("page", ["README", "first-notebook", "multi-host"])
def test_cells(page, here):
    with Notebook(here) as notebook:
        for cell in examples(page, "text"):
            notebook.run(cell)
        assert "acc_launch" in "".join(examples(page, "text"))
        assert state.names() == (["train"] if page == "README" else [])


@pytest.mark.parametrize("page", ["reference", "ipyparallel"])
def test_python(page, here):
    (example,) = examples(page, "python")
    subprocess.run([sys.executable, "-c", example], check=True)
    assert state.names() == []


@pytest.mark.parametrize(("page", "printed"), [("reference", "hello\n"), ("skypilot", "3 epochs on rank 0\nready\n")])
def test_shell(page, printed, here):
    for task in examples(page, "yaml"):
        (here / "task.yaml").write_text(task)
    (example,) = examples(page, "sh")
    assert printed in subprocess.check_output(["sh", "-ec", example], stdin=subprocess.DEVNULL, text=True)
    assert state.names() == []


@pytest.mark.parametrize("page", ["spec", "files", "recovery", "kubernetes", "ssh", "gcp", "aws"])
def test_specs_for_real_hardware_can_be_read(page, here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    for name in ("HF_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "example")
    for folder in ("data", "seed", "keys/gcs.json"):
        (here / folder).mkdir(parents=True)
    cells = [cell.split("\n", 1) for cell in examples(page, "text") if cell.startswith("%%acc_launch")]
    assert cells or examples(page, "yaml")
    for line, body in cells:
        HardwareMagics.acc_launch.parser.parse_args(line.split()[1:])
        spec.load(body)
    for text in examples(page, "yaml"):
        (here / "example.yaml").write_text(text)
        (spec.read_config if text.startswith("ssh:") else spec.load)(here / "example.yaml")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
