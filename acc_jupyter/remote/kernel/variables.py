"""A host's part in a pull: its values, and its shards of arrays that span hosts. No collective is used."""

import contextlib
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from acc_jupyter.errors import AccError, OutOfStep, did_you_mean
from acc_jupyter.protocol.messages import Collect
from acc_jupyter.protocol.values import Packed, Shard, spread_array
from acc_jupyter.remote.kernel.evidence import Evidence


def _untrusted(name: str) -> OutOfStep:
    return OutOfStep(
        f"{name} may have been changed after the hosts fell out of step, so its value could be wrong.",
        "pull variables from before that cell, then %acc_restart.",
    )


def _paths(value: object) -> dict[int, str]:
    """Hosts agree on a leaf's path even where their dicts are in different orders."""
    tree_util = sys.modules["jax"].tree_util
    try:
        leaves = tree_util.tree_leaves_with_path(value)
    except (TypeError, ValueError, RecursionError):  # keys that do not sort, or a cycle
        return {}
    return {id(getattr(leaf, "_base_array", leaf)): tree_util.keystr(path) for path, leaf in reversed(leaves)}


def _pack(packed: Packed, name: str, value: object, shards: list[Shard], *, wanted: bool, doubt: bool) -> None:
    paths: dict[int, str] | None = None
    unnamed = itertools.count()

    def reduce_jax(array: Any) -> Any:
        nonlocal paths
        if doubt and not array.is_ready():
            raise _untrusted(name)
        if array.is_fully_addressable or (array.is_fully_replicated and array.addressable_shards):
            return np.asarray, (np.asarray(array) if wanted else 0,)
        paths = _paths(value) if paths is None else paths
        label = name + (paths[id(array)] if id(array) in paths else f" (array {next(unnamed)})")
        own = [shard for shard in array.addressable_shards if shard.replica_id == 0]
        shards.extend((label, array.shape, shard.index, np.asarray(shard.data)) for shard in own)
        return spread_array, (label,)

    packed.add(name, value, reduce_jax)


def collect(request: Collect, host: int, namespace: Mapping[str, object], evidence: Evidence | None) -> Packed:
    wanted, doubt = host in request.hosts, request.suspect is not None
    packed = Packed()
    shards: list[Shard] = []
    for name in request.names:
        if name not in namespace:
            if wanted:
                raise AccError(
                    f"There is no variable {name!r} on host {host}.{did_you_mean(name, namespace)}",
                    "assign it in a remote cell first.",
                )
            continue
        tainted = evidence and evidence.request == request.suspect and not evidence.vouches_for(name, namespace)
        if wanted:
            if tainted:
                raise _untrusted(name)
            try:
                _pack(packed, name, namespace[name], shards, wanted=True, doubt=doubt)
            except AccError:
                raise
            except Exception as error:
                raise AccError(
                    f"{name} cannot be sent: {type(error).__name__}: {error}", "pull the data inside it instead."
                ) from None
        elif not tainted and "jax" in sys.modules:
            # Only its shards are needed from this host, and the client notices any that are missing.
            with contextlib.suppress(Exception):
                _pack(Packed(), name, namespace[name], shards, wanted=False, doubt=doubt)
    packed.add("", shards)
    return packed
