"""Ray Client's connection, which follows the current cluster. A connection that the user made is left alone."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from acc_jupyter.errors import AccError
from acc_jupyter.link.connection import Link
from acc_jupyter.link.forwarding import Forward
from acc_jupyter.protocol.site import ray_token
from acc_jupyter.remote.ray_node import not_about_sigterm

GRACE_S = 25
"""Ray forgets a client that has been away for 30 seconds."""
_DISCONNECT_S = 3


@contextlib.contextmanager
def _token(token: str) -> Iterator[None]:
    """Ray reads its token from the environment and keeps it, so it need not stay where `%env` would show it."""
    from ray._raylet import AuthenticationTokenLoader

    before = os.environ.get("RAY_AUTH_TOKEN")
    os.environ["RAY_AUTH_TOKEN"] = token
    try:
        AuthenticationTokenLoader.instance().reset_cache()
        yield
    finally:
        del os.environ["RAY_AUTH_TOKEN"]
        if before is not None:
            os.environ["RAY_AUTH_TOKEN"] = before


class RayClient:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._link: Link | None = None
        self._forward: Forward | None = None
        self._port = 0
        self._worker: Any = None
        self._context: Any = None

    def _is_ours(self) -> bool:
        return (
            self._worker is not None and sys.modules["ray"].util.client.ray.get_context().client_worker is self._worker
        )

    def context(self, link: Link) -> Any:
        return self._context if self._link is link and self._is_ours() else None

    def connect(self, link: Link, key: bytes, port: int) -> None:
        import ray
        import ray._private.ray_constants

        with self._lock:
            if self.context(link) and self._port == port:  # a Ray that was started again has a new port
                return
            self.disconnect()
            if ray.is_initialized():
                raise AccError(
                    "This kernel has a Ray connection of your own, which is left alone.",
                    "ray.shutdown() and %acc_attach to send Ray tasks to the cluster.",
                )
            self._link, self._forward, self._port = link, Forward(link, [], port), port
            # Under `uv run`, Ray would upload the whole project and build it again on the hosts.
            ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
            logging.getLogger("ray._private.worker").addFilter(not_about_sigterm)
            try:
                with _token(ray_token(key)):
                    self._context = ray.init(f"ray://127.0.0.1:{self._forward.port}", logging_level=logging.WARNING)
                self._worker = ray.util.client.ray.get_context().client_worker
            except BaseException as error:
                ray.util.client.ray.disconnect()
                self.disconnect()
                if not isinstance(error, Exception):
                    raise
                raise AccError(f"Ray Client could not connect: {error}", "%acc_attach tries again.") from None

    def disconnect(self, link: Link | None = None) -> None:
        """With a link, only if it is the one in use. It never waits long, since a release may be behind it."""
        if (forward := self._forward) is None or link not in (None, self._link):
            return
        if not self._lock.acquire(timeout=_DISCONNECT_S):
            forward.close()  # which fails the connection that is being made
            return
        try:
            if self._is_ours():
                self._worker._reconnect_enabled = False
                # Saying goodbye to a cluster that is gone can take minutes.
                leaving = threading.Thread(target=sys.modules["ray"].shutdown, daemon=True)
                leaving.start()
                leaving.join(_DISCONNECT_S)
                forward.close()
                leaving.join(_DISCONNECT_S)
            forward.close()
            sys.modules["ray"]._raylet.AuthenticationTokenLoader.instance().reset_cache()
            self._link = self._forward = self._worker = self._context = None
        finally:
            self._lock.release()

    def leave_all_but(self, link: Link | None) -> None:
        """So that a task never goes to a cluster that is no longer the current one."""
        if self._link is not link:
            self.disconnect()

    def after_outage(self, link: Link, seconds: float) -> bool:
        """Returns whether the connection is beyond saving, in which case it has been closed."""
        with self._lock:
            if not (self.context(link) and self._forward):
                return False
            if seconds < GRACE_S:
                self._forward.drop_connections()
                return False
            self.disconnect()
            return True


RAY = RayClient()
"""Ray keeps one token for the whole process."""
