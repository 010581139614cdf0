"""Variables as files, for a command line that has no namespace to push from or pull into."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from acc_jupyter.errors import SpecError
from acc_jupyter.protocol.archives import place


def pair(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if Path(file).suffix.lower() not in (".npy", ".json"):
        raise SpecError(f"{text!r} does not name a variable and its file.", "write NAME=FILE.npy or NAME=FILE.json.")
    return name.strip(), Path(file).expanduser()


def read(path: Path) -> Any:
    try:
        return np.load(path) if path.suffix.lower() == ".npy" else json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise SpecError(f"{path} cannot be read: {error}", "check the file.") from None


def write(path: Path, value: Any) -> None:
    content = io.BytesIO()
    try:
        if path.suffix.lower() == ".npy":
            np.save(content, value, allow_pickle=False)
        else:
            content.write(json.dumps(value, default=lambda array: array.tolist()).encode())
        content.seek(0)
        place(content, path, 0o666)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise SpecError(
            f"{path} cannot hold that value: {error}", "use .npy for an array, and .json for plain data."
        ) from None
