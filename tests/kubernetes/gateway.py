"""A proxy in front of the real API server that can answer in its place, say nothing, or cut its connections."""

import contextlib
import json
import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from tests.kubernetes.rig import Admin

SILENCE = b""


def answer(code: int, body: dict | str, header: str = "X-Test: 1") -> bytes:
    content = json.dumps(body if isinstance(body, dict) else {"kind": "Status", "code": code, "message": body})
    head = [f"HTTP/1.1 {code} X", header, "Connection: close", f"Content-Length: {len(content)}"]
    return "\r\n".join([*head, "", content]).encode()


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, admin: Admin) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[str] = []
        self.rule: Callable[[str], bytes | None] = lambda request: None
        """Given a request's head, what to answer in the server's place, or None to pass it on."""
        self.rewrite: Callable[[str], str] = lambda line: line
        self._settings = admin.client.configuration
        self._open: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def cut(self) -> None:
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self.cut()
        self.server_close()

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        self._open.add(request)
        with contextlib.suppress(OSError), request.makefile("rb") as incoming:
            lines = [line.decode() for line in iter(lambda: incoming.readline().rstrip(), b"")]
            if lines:
                self.requests.append(lines[0])
                self._serve(request, incoming, lines)
        self._open.discard(request)

    def _serve(self, client: socket.socket, incoming, lines: list[str]) -> None:
        reply = self.rule("\n".join(lines))
        if reply is not None:
            client.sendall(reply)
            incoming.read()
            return
        settings, upgrade = self._settings, "Connection: Upgrade" in lines
        lines = [self.rewrite(line) for line in lines if not line.lower().startswith("authorization:")]
        lines += [f"Authorization: {one['value']}" for one in settings.auth_settings().values()]
        lines += [] if upgrade else ["Connection: close"]
        tls, address = ssl.create_default_context(cafile=settings.ssl_ca_cert), urlsplit(settings.host)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        plain = socket.create_connection((address.hostname, address.port or 443))
        with tls.wrap_socket(plain, server_hostname=address.hostname) as server:
            server.sendall("\r\n".join([*lines, "", ""]).encode())
            length = next((int(line.split()[1]) for line in lines if line.lower().startswith("content-length:")), 0)
            server.sendall(incoming.read(length))
            _splice(client, server)


def _splice(client: socket.socket, server: ssl.SSLSocket) -> None:
    server.settimeout(0.01)  # A readable TLS socket may hold no data.
    while True:
        for source in [server] if server.pending() else select.select([client, server], [], [])[0]:
            with contextlib.suppress(TimeoutError):
                if not (data := source.recv(65536)):
                    return
                server.settimeout(None)
                (client if source is server else server).sendall(data)
                server.settimeout(0.01)
