"""A cluster's security group. It admits only SSH from outside, and its name is the claim on the cluster's name."""

from typing import Any

from acc_jupyter.providers.aws import instances, orders
from acc_jupyter.providers.aws.api import Api, where
from acc_jupyter.providers.aws.failures import Refused
from acc_jupyter.providers.machines import labels
from acc_jupyter.providers.machines.calls import NotYet, patiently
from acc_jupyter.providers.machines.cloud import CHANGE_SECONDS
from acc_jupyter.records import Record

SETTLE_SECONDS = 60
"""EC2 takes a moment to show one call what another has made."""


def create(api: Api, record: Record) -> str:
    group_id = patiently(lambda: _claim(api, record), CHANGE_SECONDS)
    rules = [
        {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]},
        {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]},
    ]

    def authorise() -> None:
        try:
            api.call("authorize_security_group_ingress", GroupId=group_id, IpPermissions=rules)
        except Refused as error:
            if error.code == "InvalidGroup.NotFound":
                raise NotYet(error.cause, error.next_step) from None
            if error.code != "InvalidPermission.Duplicate":
                raise

    patiently(authorise, SETTLE_SECONDS)
    return group_id


def delete(api: Api, record: Record) -> bool:
    """False if instances still use it."""
    groups = api.listing("describe_security_groups", "SecurityGroups", Filters=where(**{f"tag:{labels.ID}": record.id}))
    return all(_delete(api, group) for group in groups)


def _claim(api: Api, record: Record) -> str:
    name, vpc = labels.resource_name(record), record.place["vpc"]
    try:
        made = api.call(
            "create_security_group",
            GroupName=name,
            VpcId=vpc,
            Description="acc_jupyter: SSH from outside, and anything among the hosts",
            TagSpecifications=orders.tags(labels.labels(record), "security-group"),
        )
        return str(made["GroupId"])
    except Refused as error:
        if error.code != "InvalidGroup.Duplicate":
            raise
    for group in api.listing("describe_security_groups", "SecurityGroups", Filters=where(group_name=name, vpc_id=vpc)):
        tags = orders.tags_of(group)
        if tags.get(labels.ID) == record.id:
            return str(group["GroupId"])
        if labels.ID not in tags or any(map(instances.is_live, instances.tagged(api, labels.ID, tags[labels.ID]))):
            raise labels.name_taken(record)
        # Instances that end themselves leave their group behind. EC2 refuses to delete one that is in use.
        _delete(api, group)
    raise NotYet(f"The security group {name} is still in use by an earlier cluster.", "launch again in a few minutes.")


def _delete(api: Api, group: dict[str, Any]) -> bool:
    try:
        api.call("delete_security_group", GroupId=group["GroupId"])
    except Refused as error:
        if error.code == "DependencyViolation":
            return False
        if error.code != "InvalidGroup.NotFound":
            raise
    return True
