"""One bucket's FUSE client. Whatever becomes of it, writes either reach it or fail."""

import contextlib
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from acc_jupyter.remote.files import removal
from acc_jupyter.remote.files.clients import Access

_START_S = 90
TRIES = 3
"""An upload that has failed this often is not expected to succeed."""
_UPLOAD_FAILED = re.compile(r"ERROR *: (.*): vfs cache: failed to upload try #(\d+)[^:]*: (.*)")


class Failed(Exception):
    """In the client's own words."""


def probe(access: Access, rclone: str) -> bool:
    """Whether there is anything at the address. rclone would mount a bucket that does not exist, and show it empty."""
    command, variables = access.listing(rclone), access.environment(rclone)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=errors) as run,
    ):
        assert run.stdout
        (limit := threading.Timer(_START_S, run.kill)).start()
        if found := bool(run.stdout.readline()):
            run.kill()
        status = run.wait()
        limit.cancel()
        if status and not found:
            errors.seek(0)
            raise Failed(_last_words(errors.read()).replace("directory not found", "there is no such bucket"))
        return found


def _last_words(log: str) -> str:
    return re.sub(r"^[\d/]+ [\d:]+ \w+ *: ", "", "".join(log.strip().splitlines()[-1:]))[-700:] or "it did not answer"


class Client:
    def __init__(self, access: Access, program: str, store: Path, before: Callable[[], None] | None) -> None:
        """Returns once the bucket is mounted at `folder`, which is a new one every time."""
        self.access, self.program, key = access, program, access.mount.key
        self._cache, self._log = store / f"{key}.cache", store / f"{key}.log"
        self._cache.mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{key}.", dir=store))
        self._held = [os.open(self.folder, os.O_RDONLY)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                access.mounting(program, self.folder, self._cache),
                env=access.environment(program),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=before,
            )
        deadline = time.monotonic() + _START_S
        while not self.alive:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise Failed(self.last_words)
            time.sleep(0.05)
        # The bare folder takes no writes. And while the mount is held, a client that exits cannot uncover it.
        os.fchmod(self._held[0], 0)
        self._held.append(os.open(self.folder, os.O_PATH))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None and bool(removal.mounts_under(self.folder))

    @property
    def last_words(self) -> str:
        return _last_words(self._log.read_text(errors="replace"))

    @property
    def log_size(self) -> int:
        return self._log.stat().st_size

    def failures(self, start: int) -> dict[str, tuple[int, str]]:
        """From that place in the log on: how often each file's upload has failed, and the last cause."""
        with self._log.open(errors="replace") as log:
            log.seek(start)
            return {name: (int(tries), cause[-700:]) for name, tries, cause in _UPLOAD_FAILED.findall(log.read())}

    def unsent(self) -> dict[str, os.stat_result]:
        """The files that rclone's cache holds and the bucket does not, by their paths in the mount."""
        found, records = {}, self._cache / "vfsMeta"
        depth = 2 + len(Path(self.access.mount.prefix).parts)  # below the remote's name, the bucket and the prefix
        for folder, _, names in os.walk(records):  # which, unlike `rglob`, lets a folder vanish under it
            for path in (Path(folder, name).relative_to(records) for name in names):
                with contextlib.suppress(OSError):
                    if b'"Dirty": true' in (records / path).read_bytes():
                        found["/".join(path.parts[depth:])] = (self._cache / "vfs" / path).stat()
        return found

    def held(self) -> set[str]:
        """rclone sends a file only once it is closed, and a log that a kernel holds open may never be."""
        paths, folder = [], self.folder.resolve()
        for pid in set(psutil.pids()) - {os.getpid()}:
            # Not psutil's `open_files`, which looks at each file, and so waits for a dead bucket.
            with contextlib.suppress(OSError):
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    with contextlib.suppress(OSError):
                        paths.append(descriptor.readlink())
        return {str(path.relative_to(folder)) for path in paths if path.is_relative_to(folder)}

    def flush(self) -> None:
        """Waits for the closed files in the cache, for as long as uploads do not keep failing."""
        start = self.log_size
        while (unsent := self.unsent()) and unsent.keys() - self.held():
            causes = [cause for tries, cause in self.failures(start).values() if tries >= TRIES]
            if causes or not self.alive:
                raise Failed(causes[0] if causes else self.last_words)
            time.sleep(0.2)

    def stop(self) -> bool:
        """Returns whether anything had been written to the bare folder, as only root can."""
        removal.unmount_fuse(self.folder)
        self._process.kill()
        self._process.wait()
        while self._held:
            os.close(self._held.pop())
        with contextlib.suppress(OSError):
            self.folder.rmdir()
        return os.path.lexists(self.folder)
