"""The example notebooks, whose last cells check their own results."""

import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from acc_jupyter import state
from tests.support import need

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb")))
def test_notebook(name, acc_home, monkeypatch):
    if name == "finetune":
        cached = try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors")
        need(isinstance(cached, str), "needs the weights that .ci/install.d/model.sh downloads")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-m", "pytest", "-xq", "--nbval-lax", "--nbval-current-env", NOTEBOOKS / f"{name}.ipynb"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    assert state.names() == []
