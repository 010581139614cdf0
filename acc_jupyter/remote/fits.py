"""Exits with 0 if this interpreter can be a host's runtime. Any Python 3 may run it."""

import sys
from importlib.metadata import version
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    same_minor = (folder / "python-version").read_text().split(".") == [
        str(sys.version_info[0]),
        f"{sys.version_info[1]}\n",
    ]
    pins = dict(line.split("==") for line in (folder / "requirements.txt").read_text().split())
    found = {name: version(name) for name in pins}  # raises if one is missing
    sys.exit(0 if same_minor and found["ray"] == pins["ray"] else 1)
