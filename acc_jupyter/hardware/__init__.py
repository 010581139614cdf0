"""The hardware catalogue. It is shipped to the hosts, so it needs nothing but msgspec."""

from acc_jupyter.hardware import tpu
from acc_jupyter.hardware.catalogue import names, resolve
from acc_jupyter.hardware.gpu import gpu_name
from acc_jupyter.hardware.shape import CPU, Shape

__all__ = ["CPU", "Shape", "gpu_name", "names", "resolve", "tpu"]
