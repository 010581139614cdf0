"""The panel's list of clusters, with what can be done to each."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from acc_jupyter import api
from acc_jupyter.display import choices
from acc_jupyter.display.live import in_background, rest_after
from acc_jupyter.display.views import Clusters, Summary
from acc_jupyter.widgets.controls import PERFORM
from acc_jupyter.widgets.parts import Messages, button, column, markup, row


class _Entry:
    def __init__(self, summary: Summary, act: Callable[[str, str, Callable[[], None]], None]) -> None:
        self._summary, self._act = summary, act
        self._offered: list[choices.Action] = []
        self._engaged = False
        self._facts, self._controls = w.HTML(), row()
        self.widget = w.VBox([self._facts, self._controls]).add_class("acc-cluster")

    def update(self, summary: Summary) -> None:
        self._summary, self._facts.value = summary, markup("cluster", summary)
        # Replacing buttons that have not changed would lose a click.
        if not self._engaged and choices.actions(summary) != self._offered:
            self._offer()

    def _set_controls(self, *controls: Any) -> None:
        old, self._controls.children = self._controls.children, controls
        for control in old:
            control.close()

    def _offer(self) -> None:
        self._engaged, self._offered = False, choices.actions(self._summary)
        self._set_controls(*(button(each.label, functools.partial(self._choose, each)) for each in self._offered))

    def _choose(self, action: choices.Action) -> None:
        self._engaged = True
        if not action.question:
            return self._perform(action)
        question = w.HTML(markup("question", action.question), layout={"width": "100%"})
        confirm = button(action.label, functools.partial(self._perform, action), "danger")
        return self._set_controls(question, confirm, button("Keep it", self._offer))

    def _perform(self, action: choices.Action) -> None:
        self._set_controls(w.HTML(markup("notes", [f"{action.label}…"])))
        self._act(action.verb, self._summary.name, self._offer)


class ClusterList:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._looking, self._wake = threading.Lock(), threading.Event()
        self._list, self._notes = w.VBox(), w.HTML(markup("notes", ["Looking…"]))
        self._outcome, self._trouble = Messages(), Messages()
        heading = w.HTML(markup("heading", "Your clusters"))
        self.widget = column(heading, self._list, self._outcome.widget, self._trouble.widget, self._notes)
        in_background(self._follow)

    def refresh(self) -> None:
        self._wake.set()

    def _follow(self) -> None:
        while self.widget.comm:
            self._wake.clear()
            began = time.monotonic()
            self._look()
            self._wake.wait(rest_after(began))

    def _look(self) -> None:
        with self._looking, self._trouble.collected():
            self._show(api.clusters())

    def _show(self, clusters: Clusters) -> None:
        earlier = self._entries
        self._entries = {each.name: earlier.get(each.name) or _Entry(each, self._act) for each in clusters}
        for summary in clusters:
            self._entries[summary.name].update(summary)
        self._list.children = [entry.widget for entry in self._entries.values()]
        for name in earlier.keys() - self._entries.keys():
            earlier[name].widget.close()
        self._notes.value = markup("notes", ["No clusters."] * (not clusters) + clusters.notes)

    def _act(self, verb: str, name: str, done: Callable[[], None]) -> None:
        def work() -> None:
            with self._outcome.collected():
                PERFORM[verb](name)
            self._look()
            done()

        in_background(work)
