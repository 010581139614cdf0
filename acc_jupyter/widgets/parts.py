"""What the panel's halves share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as w

from acc_jupyter.display import screen
from acc_jupyter.display.table import template
from acc_jupyter.errors import AccError


def markup(piece: str, *values: object) -> str:
    return str(getattr(template("panel.html").module, piece)(*values))


def button(label: str, clicked: Callable[[], object], style: str = "") -> Any:
    made = w.Button(description=label, button_style=style)
    made.on_click(lambda _: clicked())
    return made


def row(*children: Any) -> Any:
    return w.Box(children, layout={"flex_flow": "row wrap"})


def column(*children: Any) -> Any:
    return w.VBox(children).add_class("acc-column")


def set_visible(widget: Any, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


class Messages:
    """Errors and notices, which nobody would see if they were raised or printed from a widget's callback."""

    def __init__(self) -> None:
        self.widget = w.HTML()

    def note(self, text: str) -> None:
        self.widget.value += markup("notes", [text])

    def clear(self) -> None:
        self.widget.value = ""

    def failure(self, error: Exception) -> None:
        text = str(error) if isinstance(error, AccError) else f"{type(error).__name__}: {error}"
        self.widget.value += markup("failure", text)

    @contextlib.contextmanager
    def collected(self) -> Iterator[None]:
        self.clear()
        token = screen.notice_listener.set(self.note)
        try:
            yield
        except Exception as error:
            self.failure(error)
        finally:
            screen.notice_listener.reset(token)
