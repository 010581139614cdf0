"""Puts conda, git, uv and sudo within reach of the user's scripts, without installing anything yet."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from acc_jupyter.protocol import archives
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.tools import install

_ON_DEMAND = ("conda", "git", "uv")
_USUAL_CONDAS = ("/opt/conda/bin/conda", "~/miniforge3/bin/conda", "~/miniconda3/bin/conda", "~/anaconda3/bin/conda")
_ACTIVE_CONDA = ("CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_SHLVL", "CONDA_EXE", "CONDA_PYTHON_EXE", "CONDA_ROOT")
# What conda's own hook does, but that conda need not exist yet. uv would prefer VIRTUAL_ENV to the environment.
_HOOK = """
conda() {
  case ${1-} in
  activate | deactivate)
    local changes
    changes=$(PS1=${PS1-} command conda shell.posix "$@") || return
    unset VIRTUAL_ENV
    eval "$changes"
    hash -r
    ;;
  *) command conda "$@" ;;
  esac
}
"""
_SUDO = """
if [ "$(id -u)" != 0 ]; then
  echo "acc: this host has no sudo. On Kubernetes, set securityContext: {runAsUser: 0} in pod_config." >&2
  exit 1
fi
while :; do case ${1-} in -E | -H | -n | --) shift ;; *) exec env "$@" ;; esac; done
"""


def _write(path: Path, script: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    archives.save(f"#!/bin/sh\n{script}\n".encode(), path, 0o755)


class Shims:
    def __init__(self, host: Host, *, disposable: bool) -> None:
        """Only on a `disposable` machine is the conda that it already has used, since scripts change it."""
        self._host, self._tools = host, host.folder / "tools"
        self._first, self._last = self._tools / "first", self._tools / "last"
        for name in _ON_DEMAND:
            _write(self._last / name, self._on_demand(name))
        if not shutil.which("sudo"):
            _write(self._last / "sudo", _SUDO)
        candidates = (shutil.which(Path(each).expanduser()) for each in ("conda", *_USUAL_CONDAS))
        self._machines_conda = next(filter(None, candidates), None) if disposable else None
        _write(self._first / "conda", f'exec {shlex.quote(str(self._machines_conda or self._last / "conda"))} "$@"')
        # For `source activate NAME`, which would otherwise find the virtual environment's.
        _write(self._first / "activate", 'conda activate "$@"')
        _write(self._tools / "hook", f'{_HOOK}[ -z "${{ACC_BASH_ENV-}}" ] || . "$ACC_BASH_ENV"')

    def program(self, name: str) -> Path:
        """Where it is, once `install_command` has run."""
        return install.entry_point(self._tools, name)

    def is_installed(self, name: str) -> bool:
        return install.receipt(self._tools, name).exists()

    def install_command(self, name: str) -> list[str]:
        return self._host.command("tools.install", name)

    def _on_demand(self, name: str) -> str:
        receipt, program = (shlex.quote(str(path)) for path in (install.receipt(self._tools, name), self.program(name)))
        installer = shlex.join(self.install_command(name))
        return f'[ -e {receipt} ] || {installer} >&2 </dev/null || exit\nexec {program} "$@"'

    def for_all(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Whatever the machine has comes first."""
        return {**variables, "PATH": os.pathsep.join([variables.get("PATH", os.defpath), str(self._last)])}

    def for_scripts(self, variables: Mapping[str, str]) -> dict[str, str]:
        # The notebook's own environment may be active, and `conda install` would then go there.
        kept = {name: value for name, value in variables.items() if not name.startswith(_ACTIVE_CONDA)}
        # What `conda install` adds to the base environment is found, but never hides anything.
        path = [str(self._first), kept.get("PATH", os.defpath), str(self.program("conda").parent)]
        mirrors = {"UV_DEFAULT_INDEX": "PIP_INDEX_URL", "UV_FIND_LINKS": "PIP_FIND_LINKS"}
        return {
            **{name: kept[source] for name, source in mirrors.items() if source in kept},
            **kept,
            "PATH": os.pathsep.join(path),
            "BASH_ENV": str(self._tools / "hook"),
            "ACC_BASH_ENV": kept.get("BASH_ENV", ""),
        }
