"""The examples for people who come from SkyPilot and ipyparallel run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from acc_jupyter import state

DOCS = Path(__file__).parent.parent / "docs"


def example(page, language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return text


def test_skypilot(acc_home, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "task.yaml").write_text(example("skypilot.md", "yaml"))
    output = subprocess.check_output(["sh", "-ec", example("skypilot.md", "sh")], cwd=tmp_path, text=True)
    assert "tpu-v5e-4" in output and "ready for 3 epochs on rank 0\nready\n" in output
    assert state.names() == []


def test_ipyparallel(acc_home, tmp_path):
    subprocess.run([sys.executable, "-c", example("ipyparallel.md", "python")], cwd=tmp_path, check=True)
    assert state.names() == []
