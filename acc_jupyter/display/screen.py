"""Where live output goes: a notebook's cell, or a terminal."""

import base64
import builtins
import contextlib
import getpass
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from acc_jupyter.protocol import messages as m

notice_listener: ContextVar[Callable[[str], None] | None] = ContextVar("notice_listener", default=None)
"""Takes the notices of work that no cell began, such as a launch from the panel."""


def notebook_shell() -> Any:
    """IPython's shell, if it can show rich output."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def notice(text: str) -> None:
    if listener := notice_listener.get():
        listener(text)
        return
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    aside(f"acc: {text}")


def aside(line: str) -> None:
    """A terminal or a pipe that has gone must not cut short the work, which may be a release."""
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)


class RemoteResult:
    """The value of a remote cell's last line, which is on the host. This is how it looks."""

    def __init__(self, display: m.Display) -> None:
        self._data, self._metadata = display.data, display.metadata

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._data, self._metadata

    def __repr__(self) -> str:
        return str(self._data.get("text/plain", ""))


class Screen:
    def __init__(self) -> None:
        self._shell = notebook_shell()
        self._last_stream = ""

    def text(self, name: str, text: str) -> None:
        # A kernel buffers each stream by itself, and flushing one costs a message.
        if self._last_stream not in ("", name):
            getattr(sys, self._last_stream).flush()
        self._last_stream = name
        getattr(sys, name).write(text)
        if not self._shell:
            getattr(sys, name).flush()

    def notice(self, text: str) -> None:
        notice(text)

    def display(self, display: m.Display, *, as_result: bool = False) -> None:
        if not self._shell:
            if display.kind != "update" and "text/plain" in display.data:
                self.text("stdout", f"{display.data['text/plain']}\n")
            return
        display.data = {
            mime: base64.b64encode(value).decode() if isinstance(value, bytes) else value
            for mime, value in display.data.items()
        }
        if as_result:
            self._shell.displayhook(RemoteResult(display))
        else:
            transient = {"display_id": display.display_id} if display.display_id else None
            self._shell.display_pub.publish(
                display.data, display.metadata, transient=transient, update=display.kind == "update"
            )

    def clear(self, wait: bool) -> None:
        if self._shell:
            self._shell.display_pub.clear_output(wait=wait)

    def ask(self, prompt: m.Prompt) -> str | None:
        """`None` is the end of input."""
        try:
            return getpass.getpass(prompt.text) if prompt.password else builtins.input(prompt.text)
        except (EOFError, NotImplementedError):
            return None


class Blind(Screen):
    """Shows only notices."""

    def text(self, name: str, text: str) -> None:
        pass

    def display(self, display: m.Display, *, as_result: bool = False) -> None:
        pass

    def clear(self, wait: bool) -> None:
        pass
