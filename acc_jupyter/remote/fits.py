"""Exits with 0 if this interpreter can be a host's runtime, and otherwise says why not."""

import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    minor = ".".join(map(str, sys.version_info[:2]))
    pins = dict(line.split("==") for line in (folder / "requirements.txt").read_text().split())
    try:
        found = {name: version(name) for name in pins}
    except PackageNotFoundError as missing:
        sys.exit(f"{sys.executable} is Python {minor} with no {missing.name}.")
    if (minor, found["ray"]) != ((folder / "python-version").read_text().strip(), pins["ray"]):
        sys.exit(f"{sys.executable} is Python {minor} with Ray {found['ray']}.")
