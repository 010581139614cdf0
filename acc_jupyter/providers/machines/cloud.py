"""What is the same for every cloud's VMs: the start-up script, and all that follows once SSH answers."""

import contextlib
import secrets
import shlex
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from acc_jupyter import state
from acc_jupyter.errors import AccError, InfraError, LaunchError
from acc_jupyter.protocol.mounts import DISPOSABLE
from acc_jupyter.providers.base import Condition, Provider
from acc_jupyter.providers.machines import identity, scripts
from acc_jupyter.providers.machines.calls import NotYet, at_once, patiently
from acc_jupyter.providers.machines.openssh import SshError
from acc_jupyter.providers.machines.scripts import Host
from acc_jupyter.records import Record

T = TypeVar("T")

REACH_SECONDS = 8 * 60
"""How long a VM that its cloud calls running may take to answer SSH with its lease armed."""
CHANGE_SECONDS = 10 * 60
"""How long to wait for a cloud to stop or delete."""
LAST_WORDS_SECONDS = 20
"""A VM whose boot has failed lives this much longer, so that the launch can read why."""
_NEW_KEY_SECONDS = 15

_hosts_by_cluster: dict[str, list[Host]] = {}
"""Saves each tunnel the calls to the cloud's API."""


def folder(record: Record) -> str:
    return shlex.quote(f"/var/lib/acc_jupyter/{record.id}")


def startup_script(record: Record, last_step: str) -> str:
    """For root to run at every boot. It holds no secret."""
    ending = f"""
# The machine is being stopped or restarted from outside, and its next boot arms a new lease.
[ "$(systemctl is-system-running 2>/dev/null)" != stopping ] || exit
[ -e "$folder/lease" ] || sleep {LAST_WORDS_SECONDS}
{last_step}"""
    return scripts.within(folder(record), f'mkdir -p "$folder"\ntake_turn\n{scripts.arm(ending)}')


class CloudProvider(Provider):
    """Makes VMs that run `startup_script`."""

    @abstractmethod
    def _condition(self, record: Record) -> Condition:
        """What the cloud's API says."""

    @abstractmethod
    def _find_hosts(self, record: Record) -> list[Host]:
        """In order of rank. Raises `NotYet` unless all can be tried."""

    @abstractmethod
    def _admit(self, record: Record) -> None:
        """Has the hosts accept this computer's key."""

    @abstractmethod
    def _listed(self, place: str, owner: str) -> list[Record]:
        """`clusters`, without their keys."""

    @abstractmethod
    def _delete(self, record: Record) -> None: ...

    @abstractmethod
    def _start(self, record: Record) -> None:
        """Starts stopped VMs, and leaves running ones alone."""

    def _preparation(self, record: Record) -> str:
        """A script for each host to run before its runtime starts. If it fails, so does the launch."""
        return ""

    def _variables(self, record: Record, hosts: Sequence[Host], rank: int) -> Mapping[str, str]:
        return {}

    def inspect(self, record: Record) -> Condition:
        condition = self._condition(record)
        if condition.state != "running":
            _hosts_by_cluster.pop(record.id, None)
            return condition
        try:
            reports = scripts.reports(self._hosts(record))
        except InfraError:
            _hosts_by_cluster.pop(record.id, None)
            return condition  # It is billed whether or not it can be reached from here.
        for report in reports:
            if report.state == "stopping" and self.can_stop(record):
                return Condition("stopped", report.reason)
        for _, reason in reports:
            if reason:  # That host is about to take the cluster with it.
                return Condition("gone", reason, LaunchError(reason, "put that right, and launch again."))
        return condition

    def boot(self, record: Record) -> None:
        def leased() -> list[scripts.Report]:
            reports = scripts.reports(hosts := self._hosts(record))
            for host, report in zip(hosts, reports, strict=True):
                if report.reason:
                    raise LaunchError(report.reason, "put that right, and launch again.")
                if not report.leased:
                    raise NotYet(
                        f"{host.login.destination} has no lease running, so it could not end itself.",
                        "use an image that runs its start-up script at every boot.",
                    )
            return reports

        if all(report.state == "booted" for report in self._once_reachable(record, leased)) and record.key:
            return
        hosts = self._hosts(record)
        take_over = 'sudo -n chown "$(id -u)" "$folder" && chmod 700 "$folder" || exit'
        at_once(lambda host: host.run(f"{take_over}\n{self._preparation(record)}", timeout=180), hosts)
        self._start_runtimes(record)

    def connect(self, record: Record) -> socket.socket:
        try:
            return self._admitted(record, lambda: self._hosts(record)[0].login.tunnel(record.site.port))
        except AccError as error:
            raise ConnectionError(str(error)) from None

    def clusters(self, place: str, owner: str) -> list[Record]:
        def with_key(record: Record) -> Record:
            # A stopped cluster has no key to be read, but it must still be listed so that it can be released.
            with contextlib.suppress(InfraError):
                record.key = self._admitted(record, lambda: scripts.read_key(self._hosts(record)[0]))
            return record

        return at_once(with_key, self._listed(place, owner))

    def release(self, record: Record) -> None:
        self._delete(record)
        _hosts_by_cluster.pop(record.id, None)
        identity.forget(record.id)

    def start(self, record: Record) -> None:
        def at_rest() -> None:
            """A cloud calls a VM running until it is off, and its SSH server goes well before that."""
            if self._condition(record).state != "running":
                return
            with contextlib.suppress(InfraError):
                reports = self._admitted(record, lambda: scripts.reports(self._hosts(record)))
                if all(report.state != "stopping" for report in reports):
                    return
            raise NotYet(f"{record.name} is still stopping, or cannot be reached.", "start it in a few minutes.")

        patiently(at_rest, CHANGE_SECONDS)
        patiently(lambda: self._start(record), CHANGE_SECONDS)

    def keep_disk(self, record: Record, keep: bool) -> None:
        script = ': >"$folder/keep-disk"' if keep else 'rm -f "$folder/keep-disk"'
        with contextlib.suppress(InfraError):  # A stop must work on a host that cannot be reached.
            at_once(lambda host: host.run(script), self._hosts(record))

    def _start_runtimes(self, record: Record) -> None:
        hosts = self._hosts(record)
        if not record.key:  # It was found while its key could not be read.
            record.key = scripts.read_key(hosts[0]) or secrets.token_hex(32)
            state.update(record)
        ours = {} if "existing" in record.place else {DISPOSABLE: "1"}
        variables = [{**self._variables(record, hosts, rank), **ours} for rank in range(len(hosts))]
        scripts.start_runtimes(record, hosts, variables)

    def _hosts(self, record: Record) -> list[Host]:
        if (hosts := _hosts_by_cluster.get(record.id)) is None:
            hosts = _hosts_by_cluster[record.id] = self._find_hosts(record)
        return hosts

    def _once_reachable(self, record: Record, action: Callable[[], T]) -> T:
        def attempt() -> T:
            condition = self._condition(record)
            if condition.state not in ("running", "pending"):
                cause = f"{record.name} is {condition.state}. {condition.detail}"
                raise condition.error or LaunchError(cause, "launch it again.")
            try:
                return self._admitted(record, action)
            except SshError as error:
                step = f"check that its firewall admits this computer to port 22, as docs/{record.kind}.md describes."
                raise NotYet(error.cause, step) from None

        return patiently(attempt, REACH_SECONDS)

    def _admitted(self, record: Record, action: Callable[[], T]) -> T:
        """Runs something over SSH, letting this computer in first if another made the cluster."""
        try:
            return action()
        except SshError as error:
            if not error.logged_in:  # Its address may have changed.
                _hosts_by_cluster.pop(record.id, None)
            if not error.denied:
                raise
        self._admit(record)

        def again() -> T:
            try:
                return action()
            except SshError as error:
                raise NotYet(error.cause, f"check the permissions in docs/{record.kind}.md.") from None

        return patiently(again, _NEW_KEY_SECONDS)
