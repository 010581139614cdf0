"""A survey as the rows of `%acc_avail`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape, neuron, resolve
from acc_jupyter.providers.base import Inventory, NodeStock, Stock
from acc_jupyter.providers.kubernetes.devices import Devices
from acc_jupyter.providers.kubernetes.placement import Toleration, untolerated
from acc_jupyter.providers.kubernetes.request import LEAST
from acc_jupyter.providers.kubernetes.survey import Machine, Slice, Survey, tally


@dataclass(slots=True)
class _Entry:
    machine: Machine
    kind: Devices
    obstacle: str
    free: int

    @property
    def most(self) -> int:
        """The most that one pod can be given here now."""
        if self.obstacle or any(self.machine.left(resource) < least for resource, least in LEAST.items()):
            return 0
        return min(1, int(self.machine.left(self.kind.resource))) if self.kind.time_sliced else self.free


def take(infra: str, survey: Survey, tolerations: Sequence[Toleration]) -> Inventory:
    if not survey.sees_nodes:
        return Inventory(notes=[f"{infra}: its accelerators are unknown without {survey.blind_spot}."])
    entries = []
    for machine in survey.machines:
        for kind in machine.devices:
            obstacle = machine.fault(kind) or untolerated(machine.node, tolerations)
            entries.append(_Entry(machine, kind, obstacle, 0 if obstacle else machine.idle(kind)))
    rows = _Rows(infra, survey.sees_pods)
    return Inventory(
        stock=sorted([*rows.slices(survey.slices(), entries), *rows.devices(entries)], key=lambda row: row.accelerator),
        nodes=sorted(map(rows.node, entries), key=lambda row: row.node),
        notes=[] if survey.sees_pods else [f"{infra}: what is free is unknown without {survey.blind_spot}."],
    )


def spelled_out(shape: Shape) -> str:
    """How to ask for just this slice."""
    try:
        usual = resolve(shape.name).topology == shape.topology
    except SpecError:
        usual = False
    return shape.name if usual else f"{shape.name} with topology {shape.topology}"


def _note(*parts: str) -> str:
    return "; ".join(filter(None, parts))


def _unhealthy(count: int) -> str:
    return f"{count} unhealthy" if count > 0 else ""


@dataclass(frozen=True)
class _Rows:
    infra: str
    sees_pods: bool

    def _known(self, free: int) -> int | None:
        return free if self.sees_pods else None

    def node(self, entry: _Entry) -> NodeStock:
        machine, kind = entry.machine, entry.kind
        note = _note(
            entry.obstacle,
            _unhealthy(kind.total - kind.healthy),
            self._sharing([entry]) if kind.time_sliced else "",
            "spot" if machine.spot else "",
        )
        free = 0 if entry.obstacle else self._known(entry.free)
        return NodeStock(self.infra, machine.node.name, kind.name, kind.total, free, machine.holders(kind), note)

    def slices(self, slices: list[Slice], entries: list[_Entry]) -> Iterator[Stock]:
        by_node = {entry.machine.node.name: entry for entry in entries}
        by_name = defaultdict(list)
        for one in slices:
            by_name[one.shape.name].append((one, [by_node[machine.node.name] for machine in one.machines]))
        for name, members in by_name.items():
            faults, spot, free = [], 0, 0
            ready: dict[Shape, int] = defaultdict(int)
            for one, hosts in members:
                if fault := one.missing or next((f"a host is {host.obstacle}" for host in hosts if host.obstacle), ""):
                    faults.append(f"where {fault}")
                elif all(host.free == host.kind.total for host in hosts):
                    free += 1
                    spot += hosts[0].machine.spot
                    ready[one.shape] += all(host.most for host in hosts)
                elif any(host.free for host in hosts):
                    faults.append("partly in use")
            best = max(ready, key=ready.__getitem__, default=None)
            largest = None
            if best and ready[best] and self.sees_pods:
                largest = spelled_out(best) + (f", num_nodes: {ready[best]}" if ready[best] > 1 else "")
            note = _note(tally(faults, "slice"), f"{spot} spot" if spot else "")
            yield Stock(self.infra, name, "slice", len(members), self._known(free), largest, note=note)

    def devices(self, entries: list[_Entry]) -> Iterator[Stock]:
        by_name = defaultdict(list)
        for entry in entries:
            if not entry.kind.slice:
                by_name[entry.kind.name].append(entry)
        for name, members in by_name.items():
            most = max(entry.most for entry in members) if self.sees_pods else 0
            spot = sum(entry.free for entry in members if entry.machine.spot)
            note = _note(
                tally((entry.obstacle for entry in members), "node"),
                _unhealthy(sum(entry.kind.total - entry.kind.healthy for entry in members if not entry.obstacle)),
                self._sharing([entry for entry in members if entry.kind.time_sliced]),
                f"{spot} spot" if spot else "",
                f"{neuron.CHIPS[name].cores} cores each" if name in neuron.CHIPS else "",
            )
            total, free = sum(entry.kind.total for entry in members), sum(entry.free for entry in members)
            yield Stock(
                self.infra, name, "device", total, self._known(free), f"{name}:{most}" if most else None, note=note
            )

    def _sharing(self, entries: list[_Entry]) -> str:
        if not entries:
            return ""
        cards = sum(entry.kind.total for entry in entries)
        shares = sum(entry.kind.total * entry.kind.units for entry in entries)
        left = sum(entry.machine.left(entry.kind.resource) for entry in entries if not entry.obstacle)
        return f"{cards} time-sliced into {shares} shares" + (f", {left:g} of them free" if self.sees_pods else "")
