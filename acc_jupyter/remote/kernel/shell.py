"""ipykernel's shell, with its output and its widgets' messages sent to the supervisor."""

import contextlib
import os
import sys
import traceback
from types import SimpleNamespace
from typing import Any

import comm
from comm.base_comm import BaseComm
from ipykernel import zmqshell
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from traitlets import Type
from traitlets.config import Config

from acc_jupyter.protocol.messages import Clear, Comm, Display, Failure, sendable
from acc_jupyter.remote.kernel import history
from acc_jupyter.remote.kernel.outlet import Outlet

_LONGEST = 100_000
# Output widgets capture by the id of the current request. The notebook puts its own in place of this.
_PARENT = {"header": {"msg_id": "remote"}}


class _Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(
        self, data: Any, metadata: Any = None, *, transient: Any = None, update: bool = False, **_: Any
    ) -> None:
        display_id = (transient or {}).get("display_id")
        self.shell.outlet.send(Display("update" if update else "display", data, metadata or {}, display_id))

    def clear_output(self, wait: bool = False) -> None:
        self.shell.outlet.send(Clear(wait))


class _ResultHook(DisplayHook):  # type: ignore[misc]
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        self.shell.outlet.send(Display("result", format_dict, md_dict or {}))

    def cull_cache(self) -> None:
        """`history` does that, and with no warning in the middle of a cell's output."""

    def log_output(self, format_dict: Any) -> None:
        pass

    def finish_displayhook(self) -> None:
        self._is_active = False


# Libraries such as rich look for this very name to tell that they are in a notebook.
class ZMQInteractiveShell(zmqshell.ZMQInteractiveShell):
    display_pub_class = Type(_Publisher)
    displayhook_class = Type(_ResultHook)
    compiler_class = Type(history.Compiler)
    outlet: Outlet
    shown: tuple[BaseException, list[str]] | None = None

    def init_events(self) -> None:
        super().init_events()
        self.events.register("post_execute", lambda: history.forget_oldest(self))

    def _tee(self, channel: str) -> Any:
        return contextlib.nullcontext()  # IPython would keep a copy of all that is printed

    def _showtraceback(self, etype: Any, evalue: Any, stb: list[str]) -> None:
        self.flush_traceback()
        self.shown = evalue, stb

    def flush_traceback(self) -> None:
        """A traceback that turns out not to be the cell's own failure is still worth seeing."""
        if self.shown:
            print("\n".join(self.shown[1]), file=sys.stderr)
        self.shown = None

    def failure(self, error: BaseException) -> Failure:
        lines: list[str] = []
        if self.shown:
            lines, self.shown = self.shown[1], None
        # `traceback` copes with an exception whose `__str__` raises.
        value = str(traceback.TracebackException.from_exception(error, limit=0, compact=True))
        return Failure(type(error).__name__, sendable(value[:_LONGEST]), [sendable(line[:_LONGEST]) for line in lines])

    def get_parent(self) -> dict[str, Any]:
        return _PARENT

    def set_parent(self, parent: Any) -> None:
        pass

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def ask_exit(self) -> None:
        print("A remote kernel stays until %acc_restart, %acc_free or %acc_down.", file=sys.stderr)

    def deliver(self, message: Comm) -> None:
        content = {"comm_id": message.comm_id, "target_name": message.target, "data": message.data}
        whole = {"content": content, "metadata": message.metadata, "buffers": [memoryview(b) for b in message.buffers]}
        getattr(comm.get_comm_manager(), message.kind)(None, None, whole)


def start(outlet: Outlet) -> ZMQInteractiveShell:
    class RemoteComm(BaseComm):
        def publish_msg(
            self, msg_type: Any, data: Any = None, metadata: Any = None, buffers: Any = None, **_: Any
        ) -> None:
            parts = [bytes(buffer) for buffer in buffers or ()]
            outlet.send(Comm(msg_type, self.comm_id, self.target_name, data or {}, metadata or {}, parts))

    comm.create_comm = RemoteComm
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    config = Config({"HistoryManager": {"enabled": False}, "IPCompleter": {"use_jedi": False}, "IPKernelApp": {}})
    ZMQInteractiveShell.outlet = outlet
    return ZMQInteractiveShell.instance(  # type: ignore[no-any-return]
        config=config,
        display_page=True,
        kernel=SimpleNamespace(get_parent=lambda: _PARENT, comm_manager=comm.get_comm_manager()),
        ipython_dir=os.environ["ACC_IPYTHON_DIR"],
    )
