"""Follows one cache's uploads ahead of the cluster's end, and tells a slow bucket from a dead one."""

import contextlib
import threading
import time

from acc_jupyter.protocol.messages import Backlog
from acc_jupyter.remote.files import fuse
from acc_jupyter.units import some

_SAMPLE = 8
"""When this many files keep failing, so will the rest."""


class Drain:
    def __init__(self, client: fuse.Client) -> None:
        self.client, self._log_start = client, client.log_size
        self._began = time.time()
        self._well = self._answered = time.monotonic()
        self._refusal = ""
        self._probe: threading.Thread | None = None
        self._waited_for: set[str] = set()
        self._gone: set[str] = set()
        # A thread of its own, like each probe, since a dead bucket may hold it for ever.
        threading.Thread(target=self._retry_now, daemon=True).start()

    def _retry_now(self) -> None:
        """After failures rclone pauses for up to five minutes, unless the file is used again."""
        for name in self.client.failures(0).keys() & self.client.unsent().keys():
            with contextlib.suppress(OSError), (self.client.folder / name).open("rb", buffering=0) as file:
                file.read(1)

    def _ask_bucket(self, pause_s: float) -> None:
        try:
            fuse.probe(self.client.access, self.client.program)
            self._answered, self._refusal = time.monotonic(), ""
        except fuse.Failed as failure:
            self._refusal = str(failure)
        time.sleep(pause_s)

    def _trouble(self, waiting: int) -> str:
        if not self.client.alive:
            return f"its client has ended: {self.client.last_words}"
        failures = [each for name, each in self.client.failures(self._log_start).items() if name not in self._gone]
        if sum(min(tries, fuse.TRIES) for tries, _ in failures) >= fuse.TRIES * min(waiting, _SAMPLE):
            return failures[-1][1]
        return ""

    def look(self, patience_s: float) -> Backlog:
        # rclone rewrites its records in place, so one reading can miss a file.
        unsent = self.client.unsent() | self.client.unsent()
        # Code that goes on writing must not keep the hardware.
        earlier = {name for name, status in unsent.items() if not self._began < status.st_mtime <= time.time()}
        due, now = earlier - self.client.held(), time.monotonic()
        if (sent := self._waited_for - unsent.keys()) or not self._waited_for:
            self._well = self._answered = now
        self._waited_for, self._gone = due, self._gone | sent
        if not unsent:
            return Backlog()
        why, waiting = "still open, or being written", bool(due)
        if due:
            if not (self._probe and self._probe.is_alive()):
                self._probe = threading.Thread(target=self._ask_bucket, args=(patience_s / 10,), daemon=True)
                self._probe.start()
            if not (why := self._trouble(len(due))):
                self._well = now
            if now - min(self._well, self._answered) > patience_s:
                why, waiting = why or self._refusal or "the bucket does not answer", False
        mount = self.client.access.mount
        loss = f"{some(sorted(unsent))} in {mount.target} did not reach {mount.source}: {why or 'time ran out'}."
        return Backlog(len(due) * waiting, sum(unsent[name].st_size for name in due) * waiting, [loss])
