"""Large arrays are read in pieces, behind threads that prepare their memory."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from acc_jupyter.protocol.values import Packed


def there_and_back(size):
    sent = [np.random.default_rng(size).integers(1, 256, size, np.uint8), np.arange(3)]
    packed, file = Packed(), io.BytesIO()
    packed.add("", sent)
    packed.write(file)
    file.seek(0)
    return all(map(np.array_equal, sent, Packed.read(file).load("")))


@pytest.mark.parametrize("size", [8 << 20, (8 << 20) + 1, 16 << 20, (70 << 20) + 4097])
def test_every_byte_arrives(size):
    assert there_and_back(size)


def test_an_array_can_be_read_while_python_exits():
    code = f"import atexit, {__name__} as test; atexit.register(lambda: print(test.there_and_back(20 << 20)))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent.parent, text=True) == "True\n"
    )
