"""`python run.py MODULE ARGS...` runs a part of the runtime from the bundle, whatever else is installed."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent))
    from acc_jupyter.remote import garbage

    with garbage.not_collected():
        part = importlib.import_module(f"acc_jupyter.remote.{sys.argv[1]}")
    part.main(*sys.argv[2:])
