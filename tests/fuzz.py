"""What must hold for any bytes at all. `test_channel.py` tries a few hundred, and with atheris installed

    python -m tests.fuzz -max_total_time=180 -rss_limit_mb=512 -timeout=5

tries as many as it can. The doors and listeners here are this process's own, on loopback.
"""

import asyncio
import contextlib
import itertools
import socket
import struct
import sys
import tempfile
from pathlib import Path

import msgspec
import uvloop

from acc_jupyter.errors import LinkError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol import wire
from acc_jupyter.remote.hub.door import Door

KEY = b"the key"
SAMPLES = [
    wire.frame(message)[wire.LENGTH.size :]
    for message in (
        m.ClientHello("client", 7),
        m.HostHello(1, "life", m.Status(ledger={"0-1": m.Tally(1, 2)}, info=m.KernelInfo(0, 1, [], True))),
        m.Request("client", 1, [m.Configure(m.Workload()), m.Push(m.Parcel(b"data")), m.Execute("x")], [0]),
        m.Event(1, "client.1", 0, m.Display("result", {"application/json": {"a": [1.5, None, b"b"]}}, {})),
        m.Event(2, "client.1", -1, m.Finished(failures={0: m.Failure("Error", "value", ["line"])})),
        m.Ask(1, m.Shell("stream", "true", (24, 80))),
        m.Answer(1, [[{0: "value"}]]),
        m.Join("stream", 2),
    )
]


def check_decoder(data):
    """As a frame's body and as a stream, it gives messages or a `DecodeError`."""
    for stream in (wire.LENGTH.pack(len(data)) + data, data):
        with contextlib.suppress(msgspec.DecodeError):
            assert all(isinstance(message, m.Wire) for message in wire.Frames().feed(stream))


class Doorway:
    """A real door, and the listener of an impostor."""

    def __init__(self):
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: self._crashes.append(context))
        self._crashes, self.admitted = [], []
        self._listener, self._impostor = (socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(2))
        self.address = self._listener.getsockname()
        self._serving = self._loop.create_task(Door(KEY, self._welcome).serve(self._listener))

    async def _welcome(self, sock, hello):
        self.admitted.append(hello)
        sock.close()

    def visit(self, caller):
        """The door is open while `caller` runs."""
        result = self._loop.run_until_complete(self._loop.run_in_executor(None, caller))
        assert not self._crashes
        return result

    def _say(self, data, with_key):
        heard = b""
        with socket.create_connection(self.address, timeout=60) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # or ports would run out
            nonces = wire.read_exactly(sock, 20).removeprefix(wire.GREETING) + bytes(wire.NONCE_BYTES)
            with contextlib.suppress(ConnectionError):
                sock.sendall((bytes(wire.NONCE_BYTES) + wire.proof(KEY, b"peer", nonces)) * with_key + data)
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_WR)
                while more := sock.recv(1024):
                    heard += more
        return heard

    def check_stranger(self, data):
        self.admitted.clear()
        assert (self.visit(lambda: self._say(data, False)), self.admitted) == (b"", [])

    def check_first_message(self, data):
        """With the key, whatever follows is admitted as a message or hung up on."""
        self.admitted.clear()
        self.visit(lambda: self._say(data, True))
        assert all(isinstance(hello, m.Wire) for hello in self.admitted)

    def check_impostor(self, data):
        """A client believes no listener that lacks the key, and tells it nothing but a nonce and its proof."""
        client = socket.create_connection(self._impostor.getsockname())
        with self._impostor.accept()[0] as impostor:
            impostor.sendall(data[:1000])
            impostor.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionError, LinkError):
                wire.authenticate(client, KEY, m.ClientHello("private", 0))
            assert client.fileno() == -1
            with contextlib.suppress(ConnectionError):
                assert len(impostor.recv(1024)) in (0, wire.NONCE_BYTES + wire.PROOF_BYTES)

    def check(self, data):
        self.check_stranger(data)
        self.check_first_message(data)
        self.check_first_message(wire.LENGTH.pack(len(data)) + data)
        self.check_impostor(data)
        self.check_impostor(wire.GREETING + data)

    def close(self):
        self._serving.cancel()
        self._loop.run_until_complete(asyncio.wait([self._serving]))
        for each in (self._loop, self._listener, self._impostor):
            each.close()


def main():
    import atheris

    for function in (wire.decode, wire.Frames.feed, wire.authenticate, Door._handshake, Door._admit):
        atheris.instrument_func(function)
    doorway, turns = Doorway(), itertools.count()

    def check(data):
        check_decoder(data)
        if next(turns) % 100 == 0:  # a connection costs as much as hundreds of decodings
            doorway.check(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(SAMPLES):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([*sys.argv, "-keep_seed=1", corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
