"""`autostop`, `time_limit` and `budget`."""

import re
from typing import Any

from acc_jupyter.spec import skypilot
from acc_jupyter.spec.models import Autostop
from acc_jupyter.spec.nodes import NUMBER, Node
from acc_jupyter.units import parse_duration


def autostop(layers: list[Node], notices: list[str], *, has_job: bool) -> Autostop:
    """Each layer changes only what it names, so that overriding the idle time keeps a file's hook."""
    fields: dict[str, Node] = {}
    for layer in layers:
        if isinstance(layer.value, dict):
            fields |= layer.fields(("idle_minutes", "down", "hook", "wait_for", "hook_timeout"))
        else:
            fields["idle_minutes"] = layer
    if "wait_for" in fields:
        wait_for = fields["wait_for"].choice(("jobs_and_ssh", "jobs", "none"))
        if wait_for == "none":
            raise fields["wait_for"].error("autostop always waits for running work.", "for a hard cap, use time_limit.")
        if wait_for == "jobs_and_ssh":
            del fields["wait_for"]
    fields = skypilot.set_aside(fields, notices)

    values: dict[str, Any] = {}
    if "down" in fields:
        values["down"] = fields["down"].boolean()
    if "hook" in fields:
        values["hook"] = fields["hook"].verbatim()
    if idle := fields.get("idle_minutes"):
        if _is_off(idle):
            values["idle_s"] = None
        elif not idle.is_boolean_word():
            values["idle_s"] = idle.parsed(lambda text: parse_duration(text, bare="m"))
        if values.get("idle_s") == 0 and not has_job:
            raise idle.error(
                "With no job to run, autostop: 0 would end the cluster at once.",
                "give an idle time such as 10m, or false to switch it off.",
            )
    return Autostop(**values)


def time_limit(node: Node) -> float | None:
    if _is_off(node):
        return None
    if not (seconds := node.parsed(parse_duration)):
        raise node.wrong("a duration above 0, such as 8h")
    return seconds


def budget(node: Node) -> float | None:
    if _is_off(node):
        return None
    match = re.fullmatch(rf"(?:(?:us)?\$|usd)?\s*({NUMBER})\s*(?:\$|usd)?", node.text().lower())
    if not match or not float(match[1]):
        raise node.wrong("US dollars above 0 without separators, such as 50 or 1200.50")
    return float(match[1])


def _is_off(node: Node) -> bool:
    return node.text().lower() in ("false", "no", "off", "none", "never")
