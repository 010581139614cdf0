"""This machine's own GPUs, TPU, Neuron devices or CPU."""

import collections
import os
import platform

import filelock
import psutil

from acc_jupyter import state
from acc_jupyter.errors import Unavailable
from acc_jupyter.providers import local_devices
from acc_jupyter.providers.base import Check, Inventory, NodeStock, Offer, Stock
from acc_jupyter.providers.local_devices import LocalDevice
from acc_jupyter.providers.this_machine import ThisMachine, files_misfit, rehearsal_misfit
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec


class Local(ThisMachine):
    honours = frozenset({"cpus", "memory"})

    def default_places(self) -> list[str]:
        return [""]

    def _reserved(self, but: str = "") -> dict[str, str]:
        """Our clusters' names, by the handles of their devices."""
        records = [r for r in self._records() if r.id != but and r.place and self.inspect(r).state != "gone"]
        return {handle: record.name for record in records for handle in record.place["devices"].split(",")}

    def _holders(self) -> dict[str, dict[LocalDevice, list[str]]]:
        reserved = self._reserved()
        found: dict[str, dict[LocalDevice, list[str]]] = collections.defaultdict(dict)
        for device in local_devices.detect():
            ours = reserved.get(device.handle)
            found[device.name][device] = [ours] if ours else [f"pid {pid}" for pid in device.users]
        return found

    def check(self) -> list[Check]:
        found = [f"{len(devices)} x {name}" for name, devices in self._holders().items()]
        return [Check("local", True, ", ".join(found) or f"{os.cpu_count()} CPU cores and no accelerator")]

    def inventory(self, place: str) -> Inventory:
        stock, nodes = [], []
        for name, devices in self._holders().items():
            free = sum(not holders for holders in devices.values())
            whole = next(iter(devices)).handle == "tpu"
            largest = None if not free else name if whole else f"{name}:{free}"
            stock.append(Stock("local", name, "slice" if whole else "device", len(devices), free, largest, 0))
            holders = tuple(sorted({holder for each in devices.values() for holder in each}))
            nodes.append(NodeStock("local", platform.node(), name, len(devices), free, holders))
        return Inventory(stock, nodes)

    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        shape, cores = resources.shape, os.cpu_count() or 1
        misfit, handles = "", {}
        if (resources.cpus or 0) > cores or (resources.memory_gib or 0) * 2**30 > psutil.virtual_memory().total:
            misfit = f"this machine has {cores} cores and {psutil.virtual_memory().total / 2**30:.0f} GiB of memory"
        elif spec.simulate:
            misfit = rehearsal_misfit(shape, spec)
        elif shape.hosts * spec.num_nodes > 1:
            misfit = f"this machine is one host, and the request needs {shape.hosts * spec.num_nodes}"
        elif shape.kind != "cpu":
            present = self._holders()
            devices, wanted = present.get(shape.name, {}), 1 if shape.kind == "tpu" else shape.chips
            free = [device.handle for device, holders in devices.items() if not holders]
            if len(devices) < wanted:
                misfit = (
                    f"this machine has {', '.join(f'{len(d)} x {n}' for n, d in present.items()) or 'no accelerator'}"
                )
            elif len(free) < wanted:
                holders = ", ".join(sorted({holder for each in devices.values() for holder in each}))
                return [
                    Offer("local", resources, "busy", f"{len(free)} of {len(devices)} free; in use by {holders}", 0)
                ]
            handles = {"devices": ",".join(free[:wanted])}
        misfit = misfit or files_misfit(spec)
        return [Offer("local", resources, "none" if misfit else "free", misfit, 0, handles)]

    def _variables(self, record: Record) -> dict[str, str]:
        variables, shape = super()._variables(record), record.site.shape
        if handles := record.place.get("devices"):
            if shape.kind == "gpu":
                variables["CUDA_VISIBLE_DEVICES"] = handles
            elif shape.kind == "neuron":
                firsts = [int(handle) * shape.devices_per_chip for handle in handles.split(",")]
                cores = [first + core for first in firsts for core in range(shape.devices_per_chip)]
                variables["NEURON_RT_VISIBLE_CORES"] = ",".join(map(str, cores))
        return variables

    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        with filelock.FileLock(state.folder("locks") / "devices"):
            reserved = self._reserved(but=record.id)
            if rivals := {
                reserved[handle] for handle in record.place.get("devices", "").split(",") if handle in reserved
            }:
                raise Unavailable(f"{', '.join(sorted(rivals))} has just taken those devices.", "launch again.")
            super().create(record, spec, offer)
