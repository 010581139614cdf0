"""Tells which variables are as they were before a cell's first joint computation, and so cannot be wrong.

It holds no reference to a value, since that would keep a second copy of the weights alive.
"""

import ast
import gc
import weakref
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from acc_jupyter.protocol.values import is_jax_array

_OBJECTS_FOR_A_NAME = 20_000
_OBJECTS_IN_ALL = 50_000
_BYTES_FOR_AN_ARRAY = 256 << 10
_SCALARS = {int, float, complex, bool, str, bytes, type(None)}
_OPAQUE = (type, ModuleType, FunctionType, BuiltinFunctionType, CodeType, FrameType, weakref.ref)


@dataclass
class _Print:
    marks: list[object]
    arrays: list[weakref.ref[Any]]
    whole: bool
    """Whether all that can change was looked at."""


def _fingerprint(value: object, budget: int) -> _Print:
    found = _Print([], [], whole=True)
    seen: set[int] = set()
    pending = [value]
    while pending and len(found.marks) < budget:
        item: Any = pending.pop()
        if type(item) in _SCALARS or (isinstance(item, np.generic) and not isinstance(item, np.void)):
            found.marks.append(hash(item) if isinstance(item, str | bytes) else hash(item) + (item == -1))
            continue
        found.marks.append(id(item))
        if id(item) in seen or isinstance(item, _OPAQUE):
            continue
        seen.add(id(item))
        if is_jax_array(item):
            found.arrays.append(weakref.ref(item))  # its address may be reused once it is gone
        elif isinstance(item, np.ndarray):
            found.arrays.append(weakref.ref(item))
            if item.nbytes <= _BYTES_FOR_AN_ARRAY:
                found.marks.append(zlib.crc32(item.tobytes()))
            elif item.flags.writeable:
                found.whole = False
        elif isinstance(item, list | tuple | dict | set) and len(item) > budget:
            found.marks.append(len(item))
            found.whole = False
        else:
            pending += gc.get_referents(item)
    found.whole &= not pending
    return found


def _reachable_names(source: str, namespace: Mapping[str, object]) -> set[str]:
    """The names that a cell mentions, itself or through the notebook's functions and classes."""
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    pending, seen = [namespace.get(name) for name in names], set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, CodeType):
            names.update(item.co_names)
            pending += [*item.co_consts, *(namespace.get(name) for name in item.co_names)]
        elif isinstance(item, FunctionType):
            pending += [item.__code__] if item.__globals__ is namespace else []
        elif isinstance(item, type):
            pending += vars(item).values() if item.__module__ == "__main__" else []
        else:
            pending.append(type(item))
    return names


class Evidence:
    def __init__(self, request: str, source: str, variables: Mapping[str, object]) -> None:
        self.request, self._source = request, source
        self._prints: dict[str, tuple[int, _Print]] = {}
        left = _OBJECTS_IN_ALL
        for name, value in variables.items():
            budget = max(min(left, _OBJECTS_FOR_A_NAME), 100)
            self._prints[name] = budget, _fingerprint(value, budget)
            left -= len(self._prints[name][1].marks)

    def vouches_for(self, name: str, namespace: Mapping[str, object]) -> bool:
        if name not in self._prints:
            return False
        budget, then = self._prints[name]
        now = _fingerprint(namespace[name], budget)
        if now.marks != then.marks or any(array() is None for array in then.arrays):
            return False
        if then.whole:
            return True
        touched = _reachable_names(self._source, namespace) & namespace.keys()
        return not any(
            id(namespace[name]) in _fingerprint(namespace[other], _OBJECTS_FOR_A_NAME).marks for other in touched
        )
