"""A cluster's instances: finding them, and reading their states and consoles."""

import contextlib
import re
import time
from typing import Any

from acc_jupyter.errors import InfraError, LaunchError, Unavailable
from acc_jupyter.providers.aws.api import Api, where
from acc_jupyter.providers.aws.failures import TRY_ELSEWHERE, Refused
from acc_jupyter.providers.aws.orders import LAST_WORDS
from acc_jupyter.providers.base import Condition
from acc_jupyter.providers.machines import labels
from acc_jupyter.providers.machines.calls import NotYet
from acc_jupyter.records import Record

Instance = dict[str, Any]

HOST_KEY_SECONDS = 180
"""An image that has printed no host key by then is taken to print none."""
_ENDED = ("shutting-down", "terminated")


def tagged(api: Api, tag: str, value: str) -> list[Instance]:
    found = api.listing("describe_instances", "Reservations[].Instances[]", Filters=where(**{f"tag:{tag}": value}))
    return sorted(found, key=lambda each: each["AmiLaunchIndex"])


def live(api: Api, record: Record) -> list[Instance]:
    """In order of rank."""
    return [each for each in tagged(api, labels.ID, record.id) if is_live(each)]


def with_state(api: Api, record: Record, wanted: str) -> list[str]:
    return ids([each for each in live(api, record) if state(each) == wanted])


def state(instance: Instance) -> str:
    return str(instance["State"]["Name"])


def is_live(instance: Instance) -> bool:
    return state(instance) not in _ENDED


def ids(instances: list[Instance]) -> list[str]:
    return [each["InstanceId"] for each in instances]


def condition(api: Api, record: Record) -> Condition:
    everything = tagged(api, labels.ID, record.id)
    alive = [each for each in everything if is_live(each)]
    if len(alive) < record.site.hosts:
        ended = [each for each in everything if not is_live(each)]
        return (
            _of_loss(api, max(ended, key=lambda each: each["LaunchTime"]), bool(alive)) if ended else Condition("gone")
        )
    states = set(map(state, alive))
    if states == {"running"}:
        return Condition("running")
    if states <= {"running", "pending"}:
        return Condition("pending", f"EC2 is starting {record.place['type']}.")
    resting = next(each for each in alive if state(each) in ("stopping", "stopped"))
    still_on = "Some of its instances still run. " if "running" in states else ""
    return Condition("stopped", f"{_last_words(api, resting)} {still_on}Its disks are kept, and still billed.".strip())


def host_key(api: Api, instance: Instance) -> str | None:
    """What cloud-init printed at the first boot, if it can be read. Raises `NotYet` while it may still come."""
    try:
        console = _console(api, instance)
    except Refused:
        return None
    if printed := re.search(r"BEGIN SSH HOST KEY KEYS.*?(ssh-ed25519 [\w+/=]+)\s", console, re.DOTALL):
        return printed[1]
    if time.time() - instance["LaunchTime"].timestamp() < HOST_KEY_SECONDS:
        raise NotYet(f"{instance['InstanceId']} has not printed its host key yet.", "try again in a minute.")
    return None


def _of_loss(api: Api, instance: Instance, others_remain: bool) -> Condition:
    reason = instance.get("StateReason", {})
    code, message = reason.get("Code", ""), reason.get("Message", "")
    if code.startswith("Server."):
        cause = "The spot instance was preempted." if "Spot" in code else f"EC2 ended an instance. {message}"
        return Condition("failed", cause, Unavailable(cause, TRY_ELSEWHERE))
    by_itself = _last_words(api, instance)
    cause = by_itself or f"{instance['InstanceId']} was terminated. {message}".strip()
    return Condition("failed" if others_remain else "gone", cause, LaunchError(cause, "launch it again."))


def _last_words(api: Api, instance: Instance) -> str:
    """Why the lease ended. EC2 keeps a console for a short while after its instance."""
    with contextlib.suppress(InfraError):
        return "\n".join(re.findall(rf"{LAST_WORDS}([^\r\n]*)", _console(api, instance, latest=False)))
    return ""


def _console(api: Api, instance: Instance, latest: bool = True) -> str:
    return str(api.call("get_console_output", InstanceId=instance["InstanceId"], Latest=latest).get("Output", ""))
