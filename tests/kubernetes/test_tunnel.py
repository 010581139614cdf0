"""The tunnel, through a real API server and kubelet to a server in a pod."""

import hashlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from acc_jupyter.providers import boot
from acc_jupyter.providers.kubernetes.relay import Relay
from tests.support import wait_for

ECHO = """
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
socketserver.ThreadingTCPServer.request_queue_size = 64
socketserver.ThreadingTCPServer(("127.0.0.1", 7700), Echo).serve_forever()
"""


def echoed(connection, data):
    with connection, connection.makefile("rb") as incoming:
        threading.Thread(target=connection.sendall, args=(data,), daemon=True).start()
        return incoming.read(len(data))


@pytest.fixture
def connect(user, monkeypatch):
    monkeypatch.setattr(boot, "boot_command", lambda folder: ["python", "-c", ECHO])
    record = user.create()
    user.until(record, "running")

    def answers():
        with user.provider.connect(record) as connection:
            connection.sendall(b"?")
            return connection.recv(1)

    wait_for(answers)
    return lambda: user.provider.connect(record)


def test_many_connections_carry_every_byte_and_a_stalled_one_buffers_little(connect):
    with connect() as stalled:
        stalled.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(512):
                stalled.sendall(bytes(2**20))
        payloads = [os.urandom(size) for size in (1, 124, 125, 126, 2**16 - 2, 2**16 - 1, 2**16, 32 * 2**20)]
        with ThreadPoolExecutor(len(payloads)) as threads:
            digests = list(threads.map(lambda data: hashlib.sha256(echoed(connect(), data)).digest(), payloads))
    assert digests == [hashlib.sha256(data).digest() for data in payloads]


def test_a_pod_that_is_gone_is_an_os_error(user):
    with pytest.raises(OSError, match="not found"):
        user.provider.connect(user.prepare()[0])


def test_frames_may_be_split_anywhere_and_pings_are_answered():
    (server, remote), (local, client) = socket.socketpair(), socket.socketpair()
    threading.Thread(target=Relay(remote, local).run, daemon=True).start()
    greetings, long = b"\x82\x03\x00\x14\x1e\x82\x03\x01\x14\x1e", b"\x82\x7e\x01\x01\x00" + b"x" * 256
    with server, client, client.makefile("rb") as incoming:
        for byte in greetings + b"\x02\x03\x00ab\x89\x02hi\x80\x01c" + long:
            server.sendall(bytes([byte]))
        assert server.recv(8, socket.MSG_WAITALL) == b"\x8a\x82\0\0\0\0hi"
        server.sendall(b"\x82\x08\x01refused")
        assert incoming.read() == b"abc" + b"x" * 256
