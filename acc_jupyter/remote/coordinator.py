"""JAX's coordination service, in a process of its own.

JAX would run it inside process 0, and every other process aborts when it goes. Here, one kernel's death costs
the others nothing.
"""

import threading

HEARTBEAT_TIMEOUT_S = 10**7
"""A missed heartbeat also aborts every process. The hub reports a lost host instead."""


def main(folder: str, address: str, processes: str) -> None:
    from jaxlib import _jax

    service = _jax.get_distributed_runtime_service(address, int(processes), heartbeat_timeout=HEARTBEAT_TIMEOUT_S)
    threading.Event().wait()
    del service
