"""The magics. Each parses its line and makes one call to the API, which is imported only then."""

from typing import Any

from acc_jupyter.magics import completion
from acc_jupyter.magics.cells import CellMagics
from acc_jupyter.magics.hardware import HardwareMagics
from acc_jupyter.magics.jobs import JobMagics
from acc_jupyter.magics.remote_names import RemoteNames


def register(shell: Any) -> None:
    cells = CellMagics(shell)
    shell.register_magics(HardwareMagics, JobMagics, cells)
    RemoteNames(shell, cells.auto).install()
    completion.install(shell)
