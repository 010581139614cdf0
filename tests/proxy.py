"""A link that can be cut, silenced or slowed, between a notebook and its cluster."""

import contextlib
import json
import queue
import signal
import socket
import threading
import time
from pathlib import Path

from acc_jupyter.link.connection import Link
from acc_jupyter.protocol.streams import hang_up


class Proxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._silenced = set()
        self._held_until = 0
        self.refusing = False
        self.delay_s = 0
        """In each direction."""
        self.idle_limit_s = None
        self.bytes_up = 0
        self.turns = 0
        """How often the notebook has spoken after the cluster did."""
        self.cut_after_bytes = None
        self._last_was_up = False
        threading.Thread(target=self._accept, daemon=True).start()

    def home(self, record_file, folder):
        """A state folder whose record of the cluster leads through this proxy."""
        record = json.loads(record_file.read_text())
        record["site"]["port"] = self.port
        (folder / "clusters").mkdir(parents=True)
        (folder / "clusters" / record_file.name).write_text(json.dumps(record))
        (folder / "hosts").symlink_to(record_file.parent.parent / "hosts")
        return str(folder)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port))

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self.refusing:
                    near.close()
                    continue
                self.carry(near, socket.create_connection(self._target))

    def carry(self, near, far):
        self._sockets |= {near, far}
        last_used = [time.monotonic()]
        for source, sink in ((near, far), (far, near)):
            if source.family != socket.AF_UNIX:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            line = queue.Queue(64)
            threading.Thread(target=self._read, args=(source, line, source is near, last_used), daemon=True).start()
            threading.Thread(target=self._write, args=(sink, line), daemon=True).start()

    def _read(self, source, line, up, last_used):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if self.idle_limit_s and time.monotonic() - last_used[0] > self.idle_limit_s:
                    break
                last_used[0] = time.monotonic()
                self.bytes_up += len(data) * up
                self.turns += up and not self._last_was_up
                self._last_was_up = up
                if self.cut_after_bytes is not None:
                    self.cut_after_bytes -= len(data)
                    if self.cut_after_bytes < 0:
                        self.cut_after_bytes = None
                        self.cut()
                line.put((time.monotonic() + self.delay_s, data))
        line.put((0, b""))

    def _write(self, sink, line):
        while (item := line.get())[1]:
            self._wait_until(item[0])
            if sink not in self._silenced:
                with contextlib.suppress(OSError):
                    sink.sendall(item[1])
        self._wait_until(0)
        if sink not in self._silenced:
            hang_up(sink)

    def _wait_until(self, moment):
        while (left := max(moment, self._held_until) - time.monotonic()) > 0:
            time.sleep(left)

    def hold(self, seconds):
        """Nothing passes for so long, on new links either, and then all of it does, as TCP would have it."""
        self._held_until = max(self._held_until, time.monotonic() + seconds)

    def cut(self):
        cut, self._sockets = self._sockets, set()
        for sock in cut.copy():
            hang_up(sock)

    def silence(self):
        """What is open now loses everything from here on, and is never told."""
        self._silenced |= self._sockets

    def close(self):
        hang_up(self._listener)
        self._listener.close()
        self.cut()


def break_links_on_signal(orders):
    """In a notebook: from now on its links go through a proxy, on any infra.

    SIGUSR2 cuts them, and SIGUSR1 holds them for the seconds that the file `orders` gives.
    """
    proxy, make_link = Proxy(0), Link.__init__

    def through_proxy(link, connect, *others):
        def detour():
            far, (ours, near) = connect(), socket.socketpair()
            far.settimeout(None)
            proxy.carry(near, far)
            return ours

        make_link(link, detour, *others)

    Link.__init__ = through_proxy
    signal.signal(signal.SIGUSR2, lambda *_: proxy.cut())
    signal.signal(signal.SIGUSR1, lambda *_: proxy.hold(float(Path(orders).read_text())))
