"""`gcp[/region[/zone]]`."""

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from typing import Literal

from acc_jupyter.errors import AccError, InfraError, LaunchError
from acc_jupyter.providers.base import Check, Condition, Inventory, Offer
from acc_jupyter.providers.gcp import access, failures, offers, orders, policy, states, understudy
from acc_jupyter.providers.gcp.api import Api
from acc_jupyter.providers.machines import borrowed, cloud, labels, scripts
from acc_jupyter.providers.machines.calls import NotYet, at_once, patiently
from acc_jupyter.providers.machines.scripts import Host
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec

_MEGASCALE_PORT = "8081"
_COULD_LEAK = "The TPU could not end itself, so it would be billed for ever if this notebook went away"
_operations: dict[str, str] = {}
"""Each cluster's last request for hardware from this process. Only its operation tells why one has failed."""


class Gcp(cloud.CloudProvider):
    honours = frozenset(
        {"gcp", "existing", "labels", "use_spot", "reservation", "volumes"}
        | {"runtime_version", "gcp_queued_resource", "multi_host"}
    )

    def check(self) -> list[Check]:
        try:
            api = Api(self.config.gcp.project)
            api.listing("nodes", "us-central1-a")
        except AccError as error:
            return [Check("gcp", False, error.cause, error.next_step)]
        return [Check("gcp", True, f"Project {api.project}.")]

    def inventory(self, place: str) -> Inventory:
        return offers.inventory(Api(self.config.gcp.project), place)

    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        if reason := offers.refusal(spec, resources):
            return [Offer("gcp", resources, "none", reason)]
        return offers.offers(Api(spec.gcp.project or self.config.gcp.project), spec, resources, place)

    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        if _is_existing(record):
            tpus = [["tpu"]] * record.site.hosts
            self._once_reachable(record, lambda: borrowed.claim(record, self._hosts(record), tpus))
            return
        api, name = _api(record), labels.resource_name(record)
        parent = api.path(record.place["zone"])
        if account := policy.powerless_account(api, spec.gcp.service_account):
            raise _may_not_delete(api, account)
        understudy.engage(record)
        if orders.is_queued(record):
            operation = api.ask_for(
                "create_queued_resource",
                record.infra,
                parent=parent,
                queued_resource_id=name,
                queued_resource=orders.queued_resource(api, record, spec, offer.resources),
                request_id=str(uuid.uuid4()),
            )
        else:
            node = orders.node(api, record, spec, offer.resources)
            operation = api.ask_for("create_node", record.infra, parent=parent, node_id=name, node=node)
        if operation:
            _operations[record.id] = operation
        elif not (states.own_queued(api, record) or states.own_nodes(api, record)):
            raise labels.name_taken(record)

    def inspect(self, record: Record) -> Condition:
        if not _is_existing(record):
            return super().inspect(record)
        condition = self._condition(record)
        if condition.state == "stopped":
            return Condition("gone", f"{record.place['existing']} was stopped from outside.")
        if condition.state == "running":
            return self._admitted(record, lambda: borrowed.condition(self._hosts(record)))
        return condition

    def boot(self, record: Record) -> None:
        if _is_existing(record):
            self._start_runtimes(record)
            return
        try:
            super().boot(record)
        except LaunchError as error:
            if not (leak := self._could_leak(record, error)):
                raise
            with contextlib.suppress(InfraError):
                if not self._was_booted(record):  # a launch releases only what it made, and this may be a dead one's
                    self._delete(record)
            raise leak from None
        understudy.dismiss(record)

    def vet(self, record: Record) -> Literal["safe", "pending", "unleased"]:
        """The checks of `boot`, with nothing booted. Raises `LaunchError` only for a TPU that holds no work."""
        if (found := self._condition(record).state) != "running":
            return "pending" if found == "pending" else "safe"
        if self._was_booted(record):
            return "safe"
        reports = scripts.reports(self._hosts(record))
        if reason := next((report.reason for report in reports if report.reason), ""):
            raise LaunchError(reason, "launch it again.")
        if not all(report.leased for report in reports):
            return "unleased"
        try:
            at_once(lambda host: host.run(orders.trial(_api(record), record), timeout=180), self._hosts(record))
        except LaunchError as error:
            if not self._was_booted(record):  # by a rerun, in the minutes that a trial may take
                raise self._could_leak(record, error) or error from None
        return "safe"

    def release(self, record: Record) -> None:
        super().release(record)
        understudy.dismiss(record)

    def _was_booted(self, record: Record) -> bool:
        """Only a launch that has passed the checks leaves its key on a host."""
        return any(self._admitted(record, lambda: at_once(scripts.has_key, self._hosts(record))))

    def can_stop(self, record: Record) -> bool:
        return orders.is_stoppable(record)

    def stop(self, record: Record) -> None:
        def stopped() -> None:
            api = _api(record)
            for node in states.own_nodes(api, record):
                if node.state.name not in ("STOPPING", "STOPPED"):
                    api.change("stop_node", name=node.name)
                if node.state.name != "STOPPED":
                    raise NotYet(f"{record.name} has not stopped yet.", "check on it with `acc status`.")

        _operations.pop(record.id, None)
        self.keep_disk(record, True)
        patiently(stopped, cloud.CHANGE_SECONDS)

    def _start(self, record: Record) -> None:
        api = _api(record)
        for node in states.own_nodes(api, record):
            if node.state.name == "STOPPING":
                raise NotYet(f"{record.name} is still stopping.", "start it in a few minutes.")
            if node.state.name == "STOPPED" and (operation := api.ask_for("start_node", record.infra, name=node.name)):
                _operations[record.id] = operation

    def _condition(self, record: Record) -> Condition:
        return states.condition(_api(record), record, _operations.get(record.id))

    def _find_hosts(self, record: Record) -> list[Host]:
        api = _api(record)
        nodes = [node for node in states.own_nodes(api, record) if node.state.name == "READY"]
        if sum(len(node.network_endpoints) for node in nodes) != record.site.hosts:
            raise NotYet(f"Not all {record.site.hosts} hosts of {record.name} are ready.", "check with `acc status`.")
        logins = access.logins(api, record, nodes)
        if _is_existing(record):
            return [borrowed.host(record, login, address) for login, address in logins]
        return [Host(login, address, cloud.folder(record)) for login, address in logins]

    def _admit(self, record: Record) -> None:
        api = _api(record)
        for node in states.own_nodes(api, record):
            access.admit(api, node)

    def _preparation(self, record: Record) -> str:
        return orders.preparation(_api(record), record)

    def _variables(self, record: Record, hosts: Sequence[Host], rank: int) -> Mapping[str, str]:
        if record.site.num_nodes == 1:
            return {}
        return {
            "MEGASCALE_COORDINATOR_ADDRESS": f"{hosts[0].address}:{_MEGASCALE_PORT}",
            "MEGASCALE_PORT": _MEGASCALE_PORT,
            "MEGASCALE_NUM_SLICES": str(record.site.num_nodes),
            "MEGASCALE_SLICE_ID": str(rank // record.site.shape.hosts),
        }

    def _listed(self, place: str, owner: str) -> list[Record]:
        api = Api(self.config.gcp.project)
        region, _, zone = place.partition("/")
        nodes = api.listing("nodes", zone or "-", region)
        nodes += filter(None, map(states.template, api.listing("queued_resources", zone or "-", region)))
        records = (labels.recover(node.metadata.get(orders.RECORD_KEY, ""), owner) for node in nodes)
        return list({each.id: each for each in records if each and each.infra.startswith(f"gcp/{region}")}.values())

    def _delete(self, record: Record) -> None:
        if _is_existing(record):
            if self._condition(record).state in ("running", "pending"):
                self._admitted(record, lambda: borrowed.release(self._hosts(record)))
            return

        def deleted() -> None:
            api = _api(record)
            queued = states.own_queued(api, record) if orders.is_queued(record) else None
            nodes = [] if queued else states.own_nodes(api, record)
            with contextlib.suppress(NotYet):  # Nothing can be deleted while it is being provisioned.
                if queued and queued.state.state.name != "DELETING":
                    api.change("delete_queued_resource", name=queued.name, force=True)
                for node in nodes:
                    if node.state.name != "DELETING":
                        api.change("delete_node", name=node.name)
            if queued or nodes:
                raise NotYet(
                    f"Cloud TPU has not yet deleted {record.name}, which may still be billed.",
                    f"run `acc down {record.name}` again in a few minutes.",
                )

        patiently(deleted, cloud.CHANGE_SECONDS)

    def _could_leak(self, record: Record, failure: LaunchError) -> LaunchError | None:
        if orders.CANNOT_END_ITSELF not in failure.cause:
            return None
        api, status = _api(record), failure.cause.split()[-1]
        if status not in ("401", "403"):
            step = "give its subnetwork Private Google Access, or a route to the internet."
            return LaunchError(f"{_COULD_LEAK}: it cannot reach the Cloud TPU API.", step)
        named = (node.service_account.email for node in states.own_nodes(api, record))
        account = next(filter(None, named), "PROJECT_NUMBER-compute@developer.gserviceaccount.com")
        return _may_not_delete(api, account)


def _may_not_delete(api: Api, account: str) -> LaunchError:
    step = failures.grant(api.project, f"serviceAccount:{account}", "roles/tpu.admin")
    return LaunchError(f"{_COULD_LEAK}: its service account may not delete or stop TPUs.", step)


def _api(record: Record) -> Api:
    return Api(record.place["project"])


def _is_existing(record: Record) -> bool:
    return "existing" in record.place
