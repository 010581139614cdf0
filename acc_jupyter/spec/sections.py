"""The `kubernetes`, `gcp` and `aws` sections, which a spec and the config file share."""

import contextlib
import re
from typing import Any

import yaml

from acc_jupyter.spec.models import Aws, Gcp, Kubernetes, Model
from acc_jupyter.spec.nodes import Node

_MODELS: dict[str, type[Model]] = {"kubernetes": Kubernetes, "gcp": Gcp, "aws": Aws}
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float")}
_TEXT_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"}
_TEXT = {"name", "key", "value", "values", "command", "args", *_TEXT_MAPS}
_TYPABLE = re.compile(r"(?![-+]?\.[iInN])[^:]{1,99}")
"""Neither `.inf`, `.nan` nor `1:30`, which YAML takes for 90."""


def provider_sections(fields: dict[str, Node]) -> dict[str, Any]:
    return {name: _section(model, fields[name]) for name, model in _MODELS.items() if name in fields}


def _section(model: type[Model], section: Node) -> Model:
    values: dict[str, Any] = {}
    for key, node in section.fields(model.__struct_fields__).items():
        if key == "pod_config":
            values[key] = {name: _typed(item, name) for name, item in node.mapping().items()}
        elif key == "kuberay":
            values[key] = node.boolean()
        elif node.text():
            values[key] = node.text()
    return model(**values)


def _typed(node: Node, key: str) -> Any:
    """The value as any YAML reader would take it, but for what a pod has as text, and what JSON has no type for."""
    if isinstance(node.value, dict):
        return {name: _typed(item, key if key in _TEXT_MAPS else name) for name, item in node.value.items()}
    if isinstance(node.value, list):
        return [_typed(item, key) for item in node.value]
    if node.plain and key not in _TEXT and isinstance(node.value, str) and _TYPABLE.fullmatch(node.value):
        tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, node.value, (True, False))
        if tag in _TYPED_TAGS:
            with contextlib.suppress(ValueError):  # `0x_` looks like a number and is none.
                return yaml.constructor.SafeConstructor().construct_object(yaml.ScalarNode(tag, node.value))
    return node.value
