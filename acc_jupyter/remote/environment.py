"""The Python environment and the variables of everything that runs the user's code on a host.

It lies over the runtime's own environment, so nothing that `pip` or `setup` does can break the hub or a supervisor.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from acc_jupyter.errors import LaunchError
from acc_jupyter.protocol.messages import Workload
from acc_jupyter.remote import ray_node
from acc_jupyter.remote.host import Host

_KERNEL_NEEDS = ("ipykernel", "comm", "cloudpickle", "msgspec", "numpy", "packaging", "ipywidgets")
_PLATFORMS = {"tpu": "tpu,cpu", "gpu": "cuda,cpu", "neuron": "neuron,cpu", "cpu": "cpu"}
_NEURON_INDEX = "--extra-index-url https://pip.repos.neuron.amazonaws.com"
# The extra brings the PJRT plugin, the compiler, and the JAX that they were tested with.
_NEURON_TESTED = ("jax-neuronx[stable]>=0.7",)
_NEURON_FOR_ANY_JAX = ("jax", "jax-neuronx>=0.7", "libneuronxla", "neuronx-cc==2.*")
_NEURON_PORT = 41000


class Environment:
    def __init__(self, host: Host, workload: Workload) -> None:
        self._host, self.workload = host, workload
        base = workload.python or sys.executable
        self._folder = host.folder / f"env-{hashlib.sha256(base.encode()).hexdigest()[:8]}"
        self.python = self._folder / "bin" / "python"
        script = Path(__file__).with_name("overlay.py")
        try:
            made = subprocess.run([base, script, self._folder, host.work], capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", "").strip()[-500:] or error
            raise LaunchError(
                f"The interpreter {base} cannot be used: {cause}", "correct `python` in the spec."
            ) from None
        facts = json.loads(made.stdout.splitlines()[-1])
        self._paths, self._base_bin, self._version = facts["paths"], facts["bin"], tuple(facts["version"])
        if self._version < (3, 11):
            raise LaunchError(
                f"{base} is Python {'.'.join(map(str, self._version))}, and kernels need 3.11 or later.",
                "name a newer interpreter in `python`, or leave it out.",
            )
        pip = shlex.join([sys.executable, "-m", "pip", "--python", str(self.python)])
        for name in ("pip", "pip3"):
            (self._folder / "bin" / name).write_text(f'#!/bin/sh\nexec {pip} "$@"\n')
            (self._folder / "bin" / name).chmod(0o755)

    @property
    def ray_python(self) -> Path:
        """Ray Client needs the notebook's Python minor, which the runtime's own interpreter has."""
        return self.python if self._version == sys.version_info[:2] else Path(sys.executable)

    def _installed(self, name: str) -> metadata.Distribution | None:
        return next(iter(metadata.distributions(name=name, path=self._paths)), None)

    def _satisfied(self, line: str) -> bool:
        try:
            wanted = Requirement(line)
        except InvalidRequirement:  # an option, a file or a folder
            return line.startswith(("--index-url", "--extra-index-url", "--find-links", "--no-index", "-i", "-f"))
        return not (wanted.marker is None or wanted.marker.evaluate()) or self._has(wanted)

    def _has(self, wanted: Requirement) -> bool:
        found = self._installed(wanted.name)
        if found is None or wanted.url or not wanted.specifier.contains(found.version, prereleases=True):
            return False
        needs = [Requirement(line) for line in found.requires or ()] if wanted.extras else []
        return all(
            self._has(need)
            for need in needs
            if need.marker and any(need.marker.evaluate({"extra": extra}) for extra in wanted.extras)
        )

    def user_lines(self) -> list[str]:
        """The `pip` lines, followed by those of the files that they name."""
        lines = list(self.workload.pip)
        for line in self.workload.pip:
            if (named := re.match(r"(?:-r|-c|--requirement|--constraint)[ =]*(.+)", line)) and (
                file := self._host.work / named[1].strip()
            ).is_file():
                lines += file.read_text(errors="replace").splitlines()
        return lines

    def _jax(self) -> list[str]:
        site = self._host.site
        kind = "cpu" if site.simulate else site.shape.kind
        chosen = any(re.match(r"\s*jax(lib)?(\[.*\])?\s*[=<>~!@]", line, re.IGNORECASE) for line in self.user_lines())
        keep = chosen or (self.workload.python and self._installed("jax"))
        if kind == "neuron":
            return [_NEURON_INDEX, *(_NEURON_FOR_ANY_JAX if keep else _NEURON_TESTED)]
        extra = "[tpu]" if kind == "tpu" else ""
        if kind == "gpu":
            plugin = next((cuda for cuda in ("cuda13", "cuda12") if self._installed(f"jax-{cuda}-plugin")), None)
            # The -local extra keeps a plugin in step with JAX, and leaves the CUDA libraries as they are.
            extra = f"[{plugin}-local]" if plugin else "[cuda12]"
        return [f"jax{extra}" if keep else f"jax{extra}=={self.workload.jax_version}"]

    def requirements(self) -> list[str]:
        """What pip must be asked for, which is nothing if all is there."""
        lines = [
            *_KERNEL_NEEDS,
            *([f"ray[client]=={metadata.version('ray')}"] if self.ray_python == self.python else []),
            *(self._jax() if self.workload.framework == "jax" else []),
            *self.workload.pip,
        ]
        return [] if all(map(self._satisfied, lines)) else lines

    def install_command(self, lines: Iterable[str]) -> list[str]:
        # Beside the user's files, since pip reads `-r` relative to the file that says it.
        file = self._host.work / ".acc-requirements.txt"
        file.write_text("\n".join(lines))
        return [
            str(self._folder / "bin" / "pip"),
            "install",
            "--disable-pip-version-check",
            "--no-input",
            "-r",
            str(file),
        ]

    def _accelerator(self) -> dict[str, str]:
        site = self._host.site
        if site.simulate:
            devices = site.shape.devices_per_host
            rehearsal = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
            # XLA has a thread for each core or device, and deadlocks when they all wait for another host.
            threads = {"PJRT_NPROC": str(max(os.cpu_count() or 1, 4 * devices))} if site.hosts > 1 else {}
            return rehearsal | threads
        variables = {"JAX_PLATFORMS": _PLATFORMS[site.shape.kind]}
        if site.shape.kind == "neuron" and site.hosts > 1:
            variables |= {
                "NEURON_PJRT_PROCESSES_NUM_DEVICES": ",".join([str(site.shape.devices_per_host)] * site.hosts),
                "NEURON_PJRT_PROCESS_INDEX": str(site.process_id(self._host.rank)),
                "NEURON_RT_ROOT_COMM_ID": f"{self._host.head}:{_NEURON_PORT}",
            }
        return variables

    def variables(self) -> dict[str, str]:
        return {
            **ray_node.variables(self._host),
            **os.environ,
            **self._accelerator(),
            "PATH": os.pathsep.join([str(self._folder / "bin"), self._base_bin, os.environ.get("PATH", os.defpath)]),
            "VIRTUAL_ENV": str(self._folder),
            "ACC_IPYTHON_DIR": str(self._host.folder),
            # Hosts that walk a set in different orders launch different computations.
            "PYTHONHASHSEED": "0",
            **self.workload.envs,
        }
