"""A small real disk that a test can fill."""

import contextlib
import itertools
import os
import subprocess
import sys

from tests import support


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self._ballast = folder / "ballast"

    def fill(self):
        """No room for a byte, nor for a new file or folder."""
        self._ballast.mkdir(exist_ok=True)
        with contextlib.suppress(OSError), (self._ballast / "bytes").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
        with contextlib.suppress(OSError):
            for number in itertools.count():
                (self._ballast / str(number)).touch()

    def empty(self):
        for path in self._ballast.glob("*"):
            path.unlink()


@contextlib.contextmanager
def small_disk(folder):
    support.need(sys.platform == "linux" and os.geteuid() == 0, "a small disk needs root on Linux")
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=2000", "tmpfs", folder], check=True)
    try:
        yield Disk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
