"""Lets widgets that live on a host be shown and used in the notebook."""

from collections.abc import Callable
from typing import Any

from acc_jupyter.display.screen import notebook_shell
from acc_jupyter.protocol.messages import Comm


class WidgetRelay:
    def __init__(self, send: Callable[[int, Comm], None]) -> None:
        self._send = send
        self._open: dict[str, Any] = {}

    def from_host(self, host: int, message: Comm) -> None:
        if not (shell := notebook_shell()):
            return
        state = message.data.get("state")
        if isinstance(state, dict) and state.get("msg_id"):  # an Output widget begins to capture
            state["msg_id"] = shell.get_parent().get("header", {}).get("msg_id", "")
        contents = {"data": message.data, "metadata": message.metadata, "buffers": message.buffers}
        if message.kind == "comm_open":
            import comm

            def to_host(received: dict[str, Any]) -> None:
                buffers = [bytes(buffer) for buffer in received.get("buffers") or ()]
                data = received["content"].get("data", {})
                self._send(host, Comm("comm_msg", message.comm_id, message.target, data, {}, buffers))

            proxy = self._open[message.comm_id] = comm.create_comm(
                comm_id=message.comm_id, target_name=message.target, **contents
            )
            proxy.on_msg(to_host)
        elif message.kind == "comm_msg" and message.comm_id in self._open:
            self._open[message.comm_id].send(**contents)
        elif message.comm_id in self._open:
            self._open.pop(message.comm_id).close(**contents)
