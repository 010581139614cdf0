"""Variables as files, for a command line that has no namespace to push from or pull into."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from acc_jupyter.errors import SpecError
from acc_jupyter.protocol.archives import replacing


def pair(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if Path(file).suffix.lower() not in (".npy", ".json"):
        raise SpecError(f"{text!r} does not name a variable and its file.", "write NAME=FILE.npy or NAME=FILE.json.")
    return name.strip(), Path(file).expanduser()


def read(path: Path) -> Any:
    try:
        return (
            np.asarray(np.lib.format.open_memmap(path, "r"))
            if path.suffix.lower() == ".npy"
            else json.loads(path.read_bytes())
        )
    except (OSError, ValueError) as error:
        raise SpecError(f"{path} cannot be read: {error}", "check the file.") from None


def write(path: Path, value: Any) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, 0o666) as file:
            if path.suffix.lower() == ".npy":
                # Given a real file, NumPy writes past Python and misses an error in the last block.
                np.save(SimpleNamespace(write=file.write), value, allow_pickle=False)
            else:
                file.write(json.dumps(value, default=lambda array: array.tolist()).encode())
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise SpecError(
            f"{path} cannot hold that value: {error}", "use .npy for an array, and .json for plain data."
        ) from None
