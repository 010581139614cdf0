"""Whether the user's processes are at work outside a cell, and who else has the devices open."""

import contextlib
import os
import time
from pathlib import Path

import psutil

from acc_jupyter.protocol.site import MARKER, Site
from acc_jupyter.remote import gpus, processes

BUSY_CORES = 0.1
BUSY_GPU_PERCENT = 5
_DEVICE_FILES = {"tpu": ("/dev/accel", "/dev/vfio/"), "neuron": ("/dev/neuron",), "gpu": ("/dev/nvidia",), "cpu": ()}


class Activity:
    def __init__(self, site: Site) -> None:
        self._with_gpus = site.shape.kind == "gpu" and not site.simulate
        self._used: dict[psutil.Process, float] = {}
        self._sampled = time.monotonic()

    def sample(self) -> bool:
        """Since the last call."""
        used = {}
        for process in processes.find(os.environ[MARKER], "any"):
            with contextlib.suppress(psutil.Error):
                used[process] = sum(process.cpu_times()[:4])
        spent = sum(max(0.0, seconds - self._used.get(process, 0)) for process, seconds in used.items())
        elapsed = time.monotonic() - self._sampled
        self._used, self._sampled = used, self._sampled + elapsed
        if spent > BUSY_CORES * elapsed:
            return True
        return self._with_gpus and any(gpu.utilisation > BUSY_GPU_PERCENT for gpu in gpus.visible())


def device_holders(site: Site) -> list[str]:
    prefixes = () if site.simulate else _DEVICE_FILES[site.shape.kind]
    found = []
    for process in psutil.process_iter() if prefixes else ():
        with contextlib.suppress(OSError, psutil.Error):
            if any(str(fd.readlink()).startswith(prefixes) for fd in Path(f"/proc/{process.pid}/fd").iterdir()):
                found.append(f"{process.name()} (pid {process.pid}, user {process.username()})")
    return found
