"""%acc_panel: the launch form beside the list of clusters."""

from typing import Any

import ipywidgets as w

from acc_jupyter.display.screen import notebook_shell
from acc_jupyter.display.table import stylesheet
from acc_jupyter.errors import AccError
from acc_jupyter.widgets.cluster_list import ClusterList
from acc_jupyter.widgets.launch_form import LaunchForm
from acc_jupyter.widgets.parts import row


class Panel(w.VBox):  # type: ignore[misc]
    def __init__(self) -> None:
        self._clusters = ClusterList()
        self._form = LaunchForm(self._clusters.refresh)
        style = w.HTML(stylesheet("views.css") + stylesheet("panel.css"), layout={"display": "none"})
        super().__init__([style, row(self._form.widget, self._clusters.widget).add_class("acc-panel")])

    def refresh(self) -> None:
        self._clusters.refresh()
        self._form.picker.refresh()

    def __repr__(self) -> str:
        return "The launch panel. It needs a running kernel: run %acc_panel again."


_panel: Any = None


def panel() -> Panel:
    """A kernel has one, so that showing it again neither loses a launch in progress nor polls twice."""
    global _panel
    if not notebook_shell():
        raise AccError("The panel needs a notebook.", "use %acc_avail, %acc_launch and %acc_status here.")
    if _panel is None or not _panel.comm:
        _panel = Panel()
    _panel.refresh()
    shown: Panel = _panel
    return shown
