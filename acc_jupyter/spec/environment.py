"""`envs`, `secrets`, and the `${NAME}` references that draw on them."""

import numbers
import os
import re
from collections.abc import Mapping

from acc_jupyter.errors import did_you_mean
from acc_jupyter.spec.models import Secret
from acc_jupyter.spec.nodes import MAX_BYTES, MAX_DEPTH, Node, label

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_BRACED = rf"\$(?P<escape>\$(?=\{{))|\$\{{(?P<name>{_NAME})(?::-(?P<fallback>[^{{}}]*))?\}}"
_ANY = rf"{_BRACED}|\$(?P<bare>{_NAME})"
_KEPT_BY_SKYPILOT = re.compile(r"^secrets:((personal|workspace|global)\.)?")
"""Marks a secret on SkyPilot's server. Here it comes from the environment, as any other does."""
_UNTOUCHED = {"setup", "run", "autostop.hook", "kubernetes.pod_config"}
"""The hosts' shell and Kubernetes have their own use for `$`."""


def take_variables(fields: dict[str, Node], overrides: dict[str, Node]) -> tuple[dict[str, Node], dict[str, Node]]:
    """Removes and merges `envs` and `secrets`. What either layer calls a secret is one, whoever gives its value."""
    envs, secrets, more_envs, more_secrets = (
        _entries(layer.pop(key, None)) for layer in (fields, overrides) for key in ("envs", "secrets")
    )
    for name, node in more_envs.items():
        (secrets if name in secrets else envs)[name] = node
    return {name: node for name, node in envs.items() if name not in more_secrets}, secrets | more_secrets


def _entries(node: Node | None) -> dict[str, Node]:
    """`envs` or `secrets` by name. A bare name, as in a list, has no value yet."""
    if node is None:
        return {}
    found: dict[str, Node] = {}
    for item in node.items():
        found |= item.mapping() if isinstance(item.value, dict) else {item.text(): item.holding(None)}
    if node.key.lower() == "secrets":
        found = {
            _KEPT_BY_SKYPILOT.sub("", name) if value.value is None else name: value for name, value in found.items()
        }
    for name, value in found.items():
        if not re.fullmatch(_NAME, name):
            # A slip here puts a secret's value inside its name.
            shown = "An entry" if node.key.lower() == "secrets" else repr(label(name))
            raise value.error(
                f"{shown} in {node.key} is not a variable's name followed by ': ' and its value.",
                "write 'NAME: value', with only letters, digits and '_' in the name.",
            )
    return found


class Environment:
    """A spec's variables. A reference looks in `envs`, then among the notebook's variables, then in the process's."""

    def __init__(self, envs: dict[str, Node], secrets: dict[str, Node], variables: Mapping[str, object]) -> None:
        self._variables = variables
        self._hidden = set(secrets)
        self._characters = 0
        self._unread: dict[str, Node] = {}
        self._values: dict[str, str] = {}
        self._reading: list[str] = []
        self.secrets = {name: Secret(self._secret(name, node)) for name, node in secrets.items()}
        for name, node in envs.items():
            if name not in secrets:
                self._unread[name] = node
            elif node.value is not None:
                raise node.error(f"{name} is in both envs and secrets.", "keep it in secrets only.")
        self.envs = {name: self._env(name) for name in self._unread}

    def substitute(self, key: str, node: Node) -> Node:
        """The value at a dotted key, with its references filled in."""
        if key in _UNTOUCHED or node.final:
            return node
        if key == "pip":
            # pip itself expands ${NAME} on the hosts, which keeps an index's password out of the spec.
            return node.holding([item.holding(self._fill(item, _BRACED, keep_secrets=True)) for item in node.items()])
        if isinstance(node.value, list):
            return node.holding([self.substitute(f"{key}.", item) for item in node.value])
        if isinstance(node.value, dict):
            filled = {
                self._fill(item.holding(name), _ANY): self.substitute(f"{key}.{name.lower()}", item)
                for name, item in node.value.items()
            }
            if len(filled) < len(node.value):
                raise node.error(f"Two keys in {node.key} are the same once variables are filled in.", "keep one.")
            return node.holding(filled)
        return node.holding(self._fill(node, _ANY)) if isinstance(node.value, str) else node

    def _secret(self, name: str, node: Node) -> str:
        if node.value is not None:
            reference = None if node.final else re.fullmatch(rf"\$\{{({_NAME})\}}", node.text())
            if not reference:
                return node.verbatim()
            name = reference[1]
            self._hidden.add(name)
            if name in self._variables:
                return self._variable(name, node)
        if name not in os.environ:
            # A token pasted in place of a name would look like this too.
            shown = f"The secret {name}" if name.isupper() else "A secret"
            raise node.error(
                f"{shown} is not set in the environment.",
                "export it before starting, or set it in os.environ with getpass.getpass().",
            )
        return os.environ[name]

    def _env(self, name: str) -> str:
        if name not in self._values:
            node = self._unread[name]
            if node.value is None:
                raise node.error(
                    f"{name} in envs has no value.",
                    f"give one, pass --env {name}=VALUE, or list it in secrets to take it from your environment.",
                )
            if len(self._reading) > MAX_DEPTH:
                raise node.error(f"Variables refer to each other over {MAX_DEPTH} levels deep.", "write some out.")
            self._reading.append(name)
            # Only the braced form: a value may well contain a dollar sign.
            self._values[name] = self._fill(node, _BRACED)
            self._reading.pop()
        return self._values[name]

    def _fill(self, node: Node, pattern: str, *, keep_secrets: bool = False) -> str:
        def replace(match: re.Match[str]) -> str:
            if match["escape"]:
                return "$"
            name = match["name"] or match["bare"]
            if keep_secrets and name in self.secrets:
                return match[0]
            value = self._look_up(name, match["fallback"], node)
            self._characters += len(value)
            if self._characters > MAX_BYTES:
                raise node.error(f"Variables expand to over {MAX_BYTES >> 20} MiB.", "keep data in workdir.")
            return value

        return node.verbatim() if node.final else re.sub(pattern, replace, node.verbatim())

    def _look_up(self, name: str, fallback: str | None, node: Node) -> str:
        if name in self._hidden:
            raise node.error(
                f"{name} is a secret, and {node.key} would show it.", f"use ${name} in setup, run or a cell instead."
            )
        if name in self._unread and name not in self._reading:
            return self._env(name)
        if name in self._variables:
            return self._variable(name, node)
        if (value := os.environ.get(name, fallback)) is not None:
            return value
        suggestion = did_you_mean(name, {*self._unread, *self._variables} - {name})
        raise node.error(
            f"${{{name}}} is not defined.{suggestion}",
            f"set it in envs, the notebook or the environment, or write $${{{name}}} to keep the text.",
        )

    def _variable(self, name: str, node: Node) -> str:
        value = self._variables[name]
        if not isinstance(value, str | numbers.Real | os.PathLike):
            raise node.error(f"${{{name}}} is a {type(value).__name__}.", "use a variable that holds text or a number.")
        return str(value)
