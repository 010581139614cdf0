"""`aws[/region[/zone]]`."""

import contextlib
from typing import Any

from acc_jupyter.errors import AccError
from acc_jupyter.providers.aws import failures, firewall, instances, offers, orders
from acc_jupyter.providers.aws.api import Api
from acc_jupyter.providers.aws.failures import Refused
from acc_jupyter.providers.base import Check, Condition, Inventory, Offer
from acc_jupyter.providers.machines import cloud, identity, labels
from acc_jupyter.providers.machines.calls import NotYet, at_once, patiently
from acc_jupyter.providers.machines.openssh import Login
from acc_jupyter.providers.machines.scripts import Host
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec


class _Lingering(NotYet):
    """Nothing is billed any more, but the security group cannot be deleted yet."""


class Aws(cloud.CloudProvider):
    honours = frozenset(
        {"aws", "cpus", "memory", "disk_size", "instance_type", "image_id", "labels", "use_spot", "reservation"}
    )

    def check(self) -> list[Check]:
        try:
            api = Api(self.config.aws.profile)
            api.call("describe_instances", MaxResults=5)
        except AccError as error:
            return [Check("aws", False, error.cause, error.next_step)]
        return [Check("aws", True, f"Profile {api.profile or 'default'}, region {api.region}.")]

    def inventory(self, place: str) -> Inventory:
        region, _, zone = place.partition("/")
        return offers.inventory(Api(self.config.aws.profile, region), zone)

    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        if reason := offers.refusal(spec, resources):
            return [Offer("aws", resources, "none", reason)]
        region, _, zone = place.partition("/")
        return offers.offers(Api(spec.aws.profile or self.config.aws.profile, region), spec, resources, zone)

    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        api = self._api(record)
        if instances.live(api, record):
            return

        def run(**request: Any) -> None:
            try:
                api.call("run_instances", **request)
            except Refused as error:
                raise NotYet(error.cause, error.next_step) if error.code == "InvalidGroup.NotFound" else error from None

        def listed(token: str) -> None:
            made = [each for each in instances.tagged(api, labels.ID, record.id) if each.get("ClientToken") == token]
            if len(made) < record.site.hosts:
                raise NotYet(f"EC2 does not list the instances of {record.name}.", "launch again.")

        try:
            request = orders.instances(api, record, spec, offer.resources)
            group = firewall.create(api, record)
            # The same for a repeat, and new after a release, which deletes the group.
            token = f"{record.id}-{group}"[-64:]
            patiently(lambda: run(**request, SecurityGroupIds=[group], ClientToken=token), firewall.SETTLE_SECONDS)
        except Refused as error:
            raise failures.of_request(error, record.infra) from None
        patiently(lambda: listed(token), firewall.SETTLE_SECONDS)

    def can_stop(self, record: Record) -> bool:
        return "spot" not in record.place

    def keep_disk(self, record: Record, keep: bool) -> None:
        super().keep_disk(record, keep)
        # An instance cannot choose between stopping and terminating by itself, short of an IAM role.
        api, behaviour = self._api(record), {"Value": "stop" if keep else "terminate"}
        for each in instances.ids(instances.live(api, record)):
            api.call("modify_instance_attribute", InstanceId=each, InstanceInitiatedShutdownBehavior=behaviour)

    def stop(self, record: Record) -> None:
        api = self._api(record)
        self.keep_disk(record, True)

        def stopping() -> None:
            if running := instances.with_state(api, record, "running"):
                api.call("stop_instances", InstanceIds=running)
            if running or instances.with_state(api, record, "pending"):
                raise NotYet(f"EC2 has not stopped {record.name}.", "check on it with `acc status`.")

        patiently(stopping, cloud.CHANGE_SECONDS)

    def _start(self, record: Record) -> None:
        api = self._api(record)
        if instances.with_state(api, record, "stopping"):
            raise NotYet(f"{record.name} is still stopping.", "start it in a few minutes.")
        if stopped := instances.with_state(api, record, "stopped"):
            try:
                api.call("start_instances", InstanceIds=stopped)
            except Refused as error:
                raise failures.of_request(error, record.infra) from None
            raise NotYet(f"EC2 has not started {record.name}.", "try again.")  # Until its listing agrees.

    def _condition(self, record: Record) -> Condition:
        return instances.condition(self._api(record), record)

    def _find_hosts(self, record: Record) -> list[Host]:
        api = self._api(record)
        running = [each for each in instances.live(api, record) if instances.state(each) == "running"]
        if len(running) != record.site.hosts:
            raise NotYet(f"Not all {record.site.hosts} hosts of {record.name} run.", "check with `acc status`.")

        def host(rank: int) -> Host:
            instance = running[rank]
            key = None if identity.knows(record.id, rank) else instances.host_key(api, instance)
            address = instance.get("PublicIpAddress") or instance["PrivateIpAddress"]
            login = Login(f"{identity.USER}@{address}", identity.settings(record.id, rank, key))
            return Host(login, instance["PrivateIpAddress"], cloud.folder(record))

        return at_once(host, range(len(running)), most=8)

    def _admit(self, record: Record) -> None:
        api, key = self._api(record), identity.public_key()
        # Optional: the computer that launched it is let in by the user data, if a moment later.
        with contextlib.suppress(Refused):
            for each in instances.ids(instances.live(api, record)):
                request = {"InstanceId": each, "InstanceOSUser": identity.USER, "SSHPublicKey": key}
                api.call("send_ssh_public_key", "ec2-instance-connect", **request)

    def _preparation(self, record: Record) -> str:
        return """
sudo -n sh -c 'command -v shutdown || command -v poweroff' >/dev/null ||
  { echo "The image has no shutdown command, so the instance could not end itself." >&2; exit 1; }"""

    def _listed(self, place: str, owner: str) -> list[Record]:
        api = Api(self.config.aws.profile, place.partition("/")[0])
        found = filter(instances.is_live, instances.tagged(api, labels.OWNER, labels.owner_label(owner)))
        return list({each.id: each for each in (orders.record_in(one, owner) for one in found) if each}.values())

    def _delete(self, record: Record) -> None:
        api = self._api(record)

        def deleted() -> None:
            step = f"run `acc down {record.name}` again."
            everything = instances.tagged(api, labels.ID, record.id)
            if alive := instances.ids([each for each in everything if instances.is_live(each)]):
                api.call("terminate_instances", InstanceIds=alive)
                raise NotYet(f"EC2 has not terminated {record.name}, which is still billed.", step)
            # The group cannot go while any instance uses it, even one that is not listed yet.
            if not firewall.delete(api, record):
                raise (_Lingering if everything else NotYet)(f"{record.name}'s security group is still in use.", step)

        with contextlib.suppress(_Lingering):  # It is free, and the next launch under this name replaces it.
            patiently(deleted, firewall.SETTLE_SECONDS)

    def _api(self, record: Record) -> Api:
        return Api(record.place.get("profile") or self.config.aws.profile, record.place["region"])
