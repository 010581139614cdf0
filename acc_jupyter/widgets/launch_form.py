"""The panel's form. A launch runs in the background, so the kernel can hear Cancel."""

import shlex
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from acc_jupyter import api, launcher, planner
from acc_jupyter.display import choices
from acc_jupyter.display.live import in_background
from acc_jupyter.display.stages import Stages
from acc_jupyter.widgets.parts import Messages, button, column, markup, row, set_visible
from acc_jupyter.widgets.picker import Picker, field

_AUTOSTOPS = [(f"after {idle} idle", idle) for idle in ("10m", "30m", "1h", "2h", "4h", "8h")]
_CANCELLED = "Cancelled. What this launch had reserved was given back."


class _Progress(Stages):
    def __init__(self, title: str, widget: Any) -> None:
        super().__init__(title)
        self._widget = widget
        self.called_off = False

    def cancel(self) -> None:
        self.called_off = True
        super().cancel()

    def show(self) -> None:
        self._widget.value = self._repr_html_()


class LaunchForm:
    def __init__(self, launch_ended: Callable[[], None]) -> None:
        self._launch_ended = launch_ended
        self._progress: _Progress | None = None
        self.picker = Picker(self._redraw)
        self._name = field(w.Text, "Name", placeholder=launcher.default_name())
        self._pip = field(w.Text, "Packages", placeholder="flax optax")
        self._autostop = field(w.Dropdown, "Autostop", options=_AUTOSTOPS, value="1h")
        self._workdir = field(w.Checkbox, "Keep this folder in step on every host")
        settings = [self._name, self._pip, self._autostop, self._workdir]
        for control in settings:
            control.observe(lambda _: self._redraw(), "value")
        self._launch = button("Launch", self._begin, "primary")
        self._cancel = button("Cancel", self._call_off)
        self._again = button("Look again", self.picker.refresh)
        self._stages, self._cell, self._messages = w.HTML(), w.HTML(), Messages()
        self.widget = column(
            w.HTML(markup("heading", "New cluster")),
            *self.picker.fields,
            *settings,
            *self.picker.verdict,
            row(self._launch, self._cancel, self._again),
            self._stages,
            self._messages.widget,
            self._cell,
        )
        self._redraw()

    def _keys(self) -> dict[str, Any]:
        try:
            pip = shlex.split(self._pip.value)
        except ValueError:  # a quote that is not closed yet
            pip = [self._pip.value]
        keys = {"name": self._name.value.strip() or self._name.placeholder, **self.picker.keys()}
        keys |= {"workdir": "." * self._workdir.value, "pip": [word.rstrip(",") for word in pip]}
        return {key: value for key, value in keys.items() if value} | {"autostop": self._autostop.value}

    def _redraw(self) -> None:
        option, progress = self.picker.option, self._progress
        self._launch.disabled = bool(progress) or not (option and option.availability in planner.WORTH_TRYING)
        self._cancel.disabled = bool(progress and progress.called_off)
        self._cancel.description = "Cancelling…" if self._cancel.disabled else "Cancel"
        set_visible(self._cancel, bool(progress))
        set_visible(self._again, not progress)
        self._cell.value = markup("cell", choices.launch_cell(self._keys()))

    def _begin(self) -> None:
        if self._progress or not self.picker.option:  # a second click can be on its way before the button is disabled
            return
        keys = self._keys()
        progress = self._progress = _Progress(f"Launching {keys['name']}", self._stages)
        self._stages.value = ""
        self._redraw()
        in_background(lambda: self._see_through(keys, progress))

    def _call_off(self) -> None:
        if progress := self._progress:
            progress.cancel()
            self._redraw()

    def _see_through(self, keys: dict[str, Any], progress: _Progress) -> None:
        with self._messages.collected():
            try:
                cluster = api.launch(keys, stages=progress)
            except KeyboardInterrupt:
                self._messages.note(_CANCELLED)
            else:
                # The last stage cannot be interrupted. A cluster that was there before is not this launch's to release.
                if progress.called_off and cluster.just_created:
                    cluster.down()
                    self._messages.note(_CANCELLED)
                else:
                    self._messages.note(f"{cluster.name} is ready. Start a cell with %%acc_run to run it there.")
        progress.show()
        self._progress = None
        self._launch_ended()
        self.picker.refresh()
