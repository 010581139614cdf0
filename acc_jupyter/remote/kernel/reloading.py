"""Brings imported modules up to date with the work folder, keeping variables."""

import ast
import importlib.util
import inspect
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

_earlier: dict[tuple[str, str], list[weakref.ref[Any]]] = {}
"""Every version so far of each function and class, since any of them may still be held."""


def _namespaces(work: str) -> list[tuple[ModuleType, str]]:
    return [
        (module, file)
        for module in sys.modules.copy().values()
        if type(module) is ModuleType
        and isinstance(file := module.__dict__.get("__file__"), str)
        and file.startswith(work)
    ]


def _reload(module: ModuleType, importers: Iterable[dict[str, Any]]) -> None:
    from IPython.extensions.autoreload import superreload, update_generic

    before = dict(vars(module))
    superreload(module, old_objects=_earlier)  # patches functions and classes in place, wherever they are held
    after = vars(module)
    replaced = {name: old for name, old in before.items() if after.get(name, old) is not old and name[:2] != "__"}
    for name, old in replaced.items():
        # `superreload` does not look inside a jitted or otherwise wrapped function.
        if inspect.isfunction(inner := inspect.unwrap(old)) and inner is not old:
            versions = _earlier.setdefault((module.__name__, f"{name}.__wrapped__"), [])
            versions.append(weakref.ref(inner))
            for version in filter(None, [reference() for reference in versions]):
                update_generic(version, inspect.unwrap(after[name]))
    callables = {id(old): after[name] for name, old in replaced.items() if callable(old)}
    for namespace in importers:
        for name, value in list(namespace.items()):
            if id(value) in callables:
                namespace[name] = callables[id(value)]
            elif name in replaced and value is replaced[name] and (name, module.__name__) in _imported(namespace):
                namespace[name] = after[name]


def _imported(namespace: dict[str, Any]) -> set[tuple[str, str]]:
    """Which names came from which module. Identity alone would mistake the notebook's own `n = 1` for one."""
    sources = namespace.get("_ih") or [Path(namespace["__file__"]).read_bytes()]
    found = set()
    for source in sources:
        try:
            statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
        except SyntaxError:
            continue
        for node in statements:
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), namespace.get("__package__"))
            star = vars(sys.modules[origin]) if origin in sys.modules and node.names[0].name == "*" else ()
            found |= {(name, origin) for name in (*star, *(alias.name for alias in node.names if not alias.asname))}
    return found


def refresh(changed: set[str], work: Path, user_namespace: dict[str, Any]) -> None:
    """Reload the modules among the changed files. One that fails stays in `changed`, so old code never runs on."""
    importlib.invalidate_caches()
    modules = _namespaces(str(work))
    stale = [(module, file) for module, file in modules if file in changed]
    changed.intersection_update(file for _, file in stale)
    if stale and (jax := sys.modules.get("jax")):
        jax.clear_caches()
    # A module enters `sys.modules` for good when its import ends, so this order puts what it imports first.
    for module, file in stale:
        if Path(file).exists():
            _reload(module, [user_namespace, *(vars(other) for other, _ in modules if other is not module)])
        else:
            del sys.modules[module.__name__]
        changed.discard(file)
