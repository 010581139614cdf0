"""The reference's examples run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from acc_jupyter import state

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(("language", "runner"), [("python", [sys.executable, "-c"]), ("sh", ["sh", "-ec"])])
def test_example(language, runner, acc_home, tmp_path):
    (example,) = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "reference.md").read_text(), re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        [*runner, example], cwd=tmp_path, env=os.environ | {"PATH": path}, stdin=subprocess.DEVNULL, check=True
    )
    assert state.names() == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
