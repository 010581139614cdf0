"""A small HTTP server for the stand-ins."""

import logging
import threading
from collections.abc import Callable

from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer, make_server


def serve(address: str, answer: Callable[[Request], Response], tls: tuple[str, str] | None = None) -> BaseWSGIServer:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(address, 0, Request.application(answer), threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
