"""This machine's NVIDIA GPUs, as their driver sees them."""

import contextlib
import os
from dataclasses import dataclass

import pynvml


@dataclass(frozen=True)
class Gpu:
    uuid: str
    product: str
    utilisation: int
    users: tuple[int, ...]
    """The ids of the processes that compute on it."""


def _describe(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    utilisation, users = 0, ()
    with contextlib.suppress(pynvml.NVMLError):  # MIG and some containers hide these
        users = tuple(process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
        utilisation = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    return Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), utilisation, users)


def visible() -> list[Gpu]:
    """Those that `CUDA_VISIBLE_DEVICES` allows. There are none without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        found = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:  # as when a card has fallen off its bus
        return []
    finally:
        pynvml.nvmlShutdown()
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return found
    names = [name.strip() for name in allowed.split(",")]
    return [
        gpu
        for index, gpu in enumerate(found)
        if any(name == str(index) or (name.startswith("GPU-") and gpu.uuid.startswith(name)) for name in names)
    ]
