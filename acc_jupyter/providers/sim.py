"""Rehearses any shape on this machine: a real Ray node and a real JAX process for each host, on CPU devices."""

from acc_jupyter import hardware
from acc_jupyter.providers.base import Check, Inventory, Offer, Stock
from acc_jupyter.providers.this_machine import (
    ThisMachine,
    files_misfit,
    memory_available,
    memory_needed,
    rehearsal_misfit,
)
from acc_jupyter.spec import Resources, Spec
from acc_jupyter.units import format_bytes


class Sim(ThisMachine):
    def check(self) -> list[Check]:
        available = memory_available()
        hosts = available // memory_needed(hardware.resolve("tpu-v6e-4"), 1, "jax")
        detail = f"simulated; {format_bytes(available)} of free memory is enough for {hosts} hosts"
        return [Check("sim", hosts > 0, detail, "" if hosts else "free some memory.")]

    def inventory(self, place: str) -> Inventory:
        available, stock = memory_available(), []
        for shape in map(hardware.resolve, hardware.names()):
            if shape.kind != "cpu" and (fitting := available // memory_needed(shape, 1, "jax")):
                unit = "slice" if shape.kind == "tpu" else "device"
                stock.append(Stock("sim", shape.name, unit, fitting, fitting, price=0, note="simulated"))  # type: ignore[arg-type]
        return Inventory(stock)

    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        misfit = files_misfit(spec) or rehearsal_misfit(resources.shape, spec)
        return [Offer("sim", resources, "none" if misfit else "free", misfit or "simulated", price=0)]
