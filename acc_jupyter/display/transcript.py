"""Shows a request's output as it comes, and keeps its text."""

import collections
from collections.abc import Callable

from acc_jupyter.display.merge import Merger, show
from acc_jupyter.display.screen import Screen
from acc_jupyter.display.stages import Stages
from acc_jupyter.display.widgets import WidgetRelay
from acc_jupyter.protocol import messages as m


class Transcript:
    def __init__(
        self,
        screen: Screen,
        total: int,
        *,
        stages: Stages | None = None,
        widgets: WidgetRelay | None = None,
        reply: Callable[[list[int], m.Reply], None] | None = None,
        as_result: bool = False,
    ) -> None:
        self.screen, self._total, self._stages, self._widgets = screen, total, stages, widgets
        self._reply, self._as_result = reply, as_result
        self.hosts = list(range(total))
        self._merger: Merger | None = None
        self._noticed: set[str] = set()
        self.text: dict[tuple[int, str], list[str]] = collections.defaultdict(list)
        self.cut = False
        self.first_event = 0
        self._only: list[int] | None = None

    def replay(self, hosts: list[int] | None) -> None:
        """Show only these hosts, and take no part in old prompts and widgets."""
        self._only, self._reply, self._widgets = hosts, None, None

    def _ask(self, hosts: list[int], prompt: m.Prompt) -> None:
        if self._reply:
            self._reply(hosts, m.Reply(self.screen.ask(prompt)))

    def feed(self, event: m.Event) -> None:
        body = event.body
        if self._only and event.host not in (-1, *self._only):
            return
        if isinstance(body, m.Started):
            self.hosts, self.first_event = self._only or body.hosts, self.first_event or event.number
        elif isinstance(body, m.Progress):
            if self._stages:
                self._stages.begin(body.stage)
        elif isinstance(body, m.Comm):
            if self._widgets:
                self._widgets.from_host(event.host, body)
        elif isinstance(body, m.Notice):
            if body.text not in self._noticed:
                self._noticed.add(body.text)
                self.flush(final=False)
                self.screen.notice(body.text)
        else:
            if isinstance(body, m.Text):
                self.text[event.host, body.name].append(body.text)
            self._present(event.host, body)
            if isinstance(body, m.Cut):
                self.cut = True
                self._present(event.host, m.Text("stdout", body.tail))

    def _present(self, host: int, body: object) -> None:
        if self._total > 1:
            self._merger = self._merger or Merger(self.screen, self.hosts, self._ask, self._as_result)
            self._merger.feed(host, body)
        elif isinstance(body, m.Prompt):
            self._ask([host], body)
        else:
            show(self.screen, body, as_result=self._as_result)

    @property
    def patience(self) -> float:
        """How long until `tick` should be called."""
        waiting = self._merger.patience if self._merger else None
        return 0.5 if waiting is None else min(waiting, 0.5)

    def tick(self) -> None:
        if self._merger and self._merger.patience == 0:
            self._merger.flush(final=False)
        if self._stages:
            self._stages.draw()

    def flush(self, *, final: bool) -> None:
        if self._merger:
            self._merger.flush(final=final)

    def after_the_end(self, event: m.Event) -> None:
        """From a thread or a subprocess that the cell left running."""
        self._as_result, self._reply = False, None
        self.text.clear()
        if self._merger:
            self._merger.as_result = False
        self.feed(event)
        self.flush(final=False)
