"""`ssh/<host or pool>`."""

import re
import shutil
import socket
from collections import defaultdict

import msgspec

from acc_jupyter.errors import InfraError, SpecError
from acc_jupyter.hardware import resolve, tpu
from acc_jupyter.providers.base import Check, Condition, Inventory, NodeStock, Offer, Provider, Stock
from acc_jupyter.providers.machines import borrowed, scripts
from acc_jupyter.providers.machines.calls import at_once
from acc_jupyter.providers.machines.openssh import Login, SshError
from acc_jupyter.providers.ssh import placement
from acc_jupyter.providers.ssh.placement import Seat
from acc_jupyter.providers.ssh.survey import Survey, survey
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec


class Ssh(Provider):
    honours = frozenset({"cpus", "memory", "multi_host"})
    billed = False

    def check(self) -> list[Check]:
        if not shutil.which("ssh"):
            return [Check("ssh", False, "There is no ssh on this computer's PATH.", "install the OpenSSH client.")]
        if not (places := self._configured()):
            return [Check("ssh", True, "No pool is configured. Name any host that you can log in to as ssh/HOST.")]
        checks = []
        for place in places:
            try:
                pool, failures = self._survey(place)
            except InfraError as error:
                checks.append(Check(f"ssh/{place}", False, error.cause, error.next_step))
                continue
            detail = " ".join([f"{len(pool)} host(s) answer.", *(error.cause for error in failures)])
            checks.append(Check(f"ssh/{place}", True, detail, failures[0].next_step if failures else ""))
        return checks

    def inventory(self, place: str) -> Inventory:
        stock, nodes, notes = [], [], []
        for name in [place] if place else self._configured():
            pool, failures = self._survey(name)
            rows = [_node_stock(f"ssh/{name}", host, family) for host in pool for family in host.families]
            stock += _totals(rows)
            nodes += rows
            notes += [error.cause for error in failures]
            notes += [f"{host.host}: {fault}" for host in pool for fault in host.faults]
        return Inventory(stock, nodes, notes)

    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        if not (places := [place] if place else self._configured()):
            raise SpecError("infra: ssh names no host.", "write ssh/HOST, or ssh/POOL for a pool in config.yaml.")
        offers = []
        for name in places:
            pool, failures = self._survey(name)
            supply, detail, seats = placement.place(spec, resources, pool)
            if not seats:
                detail = " ".join([detail, *(error.cause for error in failures)])
            where = {"seats": msgspec.json.encode(seats).decode(), **scripts.installer_variables(spec)}
            offers.append(Offer(f"ssh/{name}", resources, supply, detail, place=where))
        return offers

    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        borrowed.claim(record, _hosts(record), [seat.devices for seat in _seats(record)])

    def inspect(self, record: Record) -> Condition:
        return borrowed.condition(_hosts(record))

    def boot(self, record: Record) -> None:
        scripts.start_runtimes(record, _hosts(record), [seat.variables(record.site.shape) for seat in _seats(record)])

    def connect(self, record: Record) -> socket.socket:
        try:
            return _hosts(record)[0].login.tunnel(record.site.port)
        except SshError as error:
            raise ConnectionError(str(error)) from None

    def clusters(self, place: str, owner: str) -> list[Record]:
        hosts = {host for name in ([place] if place else self._configured()) for host in self._pool(name)}
        listings = at_once(lambda host: borrowed.records(Login(host), owner), hosts)
        with_keys_last = sorted((record for listing in listings for record in listing), key=lambda found: found.key)
        return list({record.id: record for record in with_keys_last}.values())

    def release(self, record: Record) -> None:
        borrowed.release(_hosts(record))

    def _configured(self) -> list[str]:
        listed = (infra.place for infra in self.config.infra if infra.kind == "ssh" and infra.place)
        return list(dict.fromkeys([*self.config.ssh, *listed]))

    def _pool(self, place: str) -> tuple[str, ...]:
        if place in self.config.ssh:
            return self.config.ssh[place]
        if not re.fullmatch(r"\w[\w.@:%+-]*", place):
            raise SpecError(
                f"{place[:60]!r} is neither a host nor a pool.", "write ssh/HOST, ssh/USER@HOST or ssh/POOL."
            )
        return (place,)

    def _survey(self, place: str) -> tuple[list[Survey], list[InfraError]]:
        """The machines that answer, each once, and why the others did not. Raises if none does."""

        def attempt(host: str) -> Survey | InfraError:
            try:
                return survey(host)
            except InfraError as error:
                return error

        results = at_once(attempt, self._pool(place))
        failures = [result for result in results if isinstance(result, InfraError)]
        if len(failures) == len(results):
            raise failures[0]
        return list({host.machine: host for host in results if isinstance(host, Survey)}.values()), failures


def _seats(record: Record) -> list[Seat]:
    return msgspec.json.decode(record.place["seats"], type=list[Seat])


def _hosts(record: Record) -> list[scripts.Host]:
    return [borrowed.host(record, Login(seat.host), seat.address) for seat in _seats(record)]


def _node_stock(infra: str, host: Survey, family: str) -> NodeStock:
    total, free, holders = len(host.having(family)), len(host.free(family)), tuple(host.holders(family))
    if family in tpu.GENERATIONS:
        return NodeStock(infra, host.host, resolve(f"tpu-{family}:{total}").name, 1, min(free, 1), holders)
    return NodeStock(infra, host.host, family, total, free, holders)


def _totals(nodes: list[NodeStock]) -> list[Stock]:
    by_accelerator = defaultdict(list)
    for node in nodes:
        by_accelerator[node.accelerator].append(node)
    stock = []
    for name, group in by_accelerator.items():
        free, is_slice = [node.free or 0 for node in group], name.startswith("tpu")
        largest = (name if is_slice else f"{name}:{max(free)}") if any(free) else None
        total = sum(node.total for node in group)
        stock.append(Stock(group[0].infra, name, "slice" if is_slice else "device", total, sum(free), largest))
    return stock
