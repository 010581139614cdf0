"""Counts the computations that this host launches together with others.

Collectives are matched by order alone, so a host that launches one more than its peers makes every later result
wrong, with no error. JAX has no public hook for this. `watch` proves the private ones on the spot.
"""

import contextlib
import sys
import zlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax

from acc_jupyter.errors import OutOfStep
from acc_jupyter.protocol.messages import Ledger, Tally
from acc_jupyter.remote.kernel.brake import LAUNCHES, Brake
from acc_jupyter.remote.kernel.interrupts import protected
from acc_jupyter.units import format_hosts, parse_hosts


def _stop_at_the_next_call(frame: FrameType, event: str, argument: Any) -> None:
    if event == "call" and frame.f_code.co_name.endswith("cache_miss"):
        raise KeyboardInterrupt


class Launches:
    def __init__(self, brake: Brake, on_first: Callable[[], None]) -> None:
        self.ledger: Ledger = {}
        self._brake, self._on_first = brake, on_first
        self._first = True
        self._everyone = format_hosts(list(range(jax.process_count())))
        self._groups: dict[Any, str] = {}
        self._seen: set[str] = set()
        # Part of every jit cache's key, so a fenced cell takes the slow path, where a launch can be refused in time.
        self._partners = jax.make_user_context(None)

    @contextlib.contextmanager
    def cell(self, partners: str | None) -> Iterator[None]:
        """The fence is this thread's alone, so that threads from earlier cells keep pace with their peers."""
        self._first = True
        try:
            with contextlib.nullcontext() if partners is None else self._partners(partners):
                yield
        finally:
            if self._partners.get_global() is not None:
                self._partners.set_global(None)
                sys.setprofile(None)

    def watch(self) -> bool:
        """Install the hooks, and say whether they work with this JAX."""
        try:
            self._install()
            probe = jax.jit(lambda x: x)
            probe(0), probe(0)
        except (AttributeError, ImportError, TypeError):
            return False
        return self._seen == {"first call", "cached call"}

    def _group(self, sharding: Any) -> str:
        """The hosts that share the work, or nothing if this one does it alone."""
        if sharding.is_fully_addressable:
            return ""
        devices = sharding._internal_device_list
        if devices not in self._groups:
            self._groups[devices] = format_hosts(sorted({device.process_index for device in devices}))
        return self._groups[devices]

    def _admit(self, group: str) -> None:
        partners, count = self._partners.value, jax.process_count()
        if partners is not None and not (
            partners and set(parse_hosts(group, count)) <= set(parse_hosts(partners, count))
        ):
            raise OutOfStep(
                f"This computation needs hosts {group}, and they are not all running this cell. It was not started.",
                "run it on every host, or work on this host's part: x.addressable_shards.",
            )

    def _record(self, group: str, signature: str) -> None:
        before = self.ledger.get(group) or Tally()
        self.ledger[group] = Tally(before.count + 1, zlib.crc32(signature.encode(), before.digest))
        if self._first:
            self._first = False
            self._on_first()

    def _passed(self, group: str) -> None:
        if group == self._everyone:
            try:
                self._brake.gate(LAUNCHES)
            except KeyboardInterrupt:
                # Not yet: its result would be dropped, and the weights that were donated to it are gone.
                self._partners.set_global("")
                sys.setprofile(_stop_at_the_next_call)

    @protected
    def _after_cached_call(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        self._seen.add("cached call")
        outputs = jax.tree_util.tree_leaves(result)
        # All of a computation's arrays are on the same devices, so one of them tells.
        arrays = outputs or jax.tree_util.tree_leaves((args, kwargs))
        sharding = next((array.sharding for array in arrays if hasattr(array, "sharding")), None)
        if sharding is not None and (group := self._group(sharding)):
            self._record(group, f"{getattr(function, '__name__', '')}{outputs[0].shape if outputs else ''}")
            self._passed(group)

    def _install(self) -> None:
        from jax._src import api, dispatch
        from jax._src.interpreters import pxla

        execute = pxla.ExecuteReplicated.__call__

        @protected
        def first_call(executable: Any, *args: Any) -> Any:
            self._seen.add("first call")
            name, results = executable.name.partition("(")[2][:-1], executable.out_handler.out_avals
            shardings = [*executable.out_handler.out_shardings, *executable.in_handler.in_shardings]
            if not (shardings and (group := self._group(shardings[0]))):
                return execute(executable, *args)
            self._admit(group)
            before = self.ledger.get(group, Tally())
            # Before, since a first launch may wait inside for peers that never come.
            self._record(group, f"{name}{results[0].shape if results else ''}")
            try:
                outputs = execute(executable, *args)
            except Exception:
                self.ledger[group] = before
                raise
            self._passed(group)
            return outputs

        is_cross_host = dispatch._is_supported_cross_host_transfer

        @protected
        def cross_host_transfer(ndim: int, source: Any, target: Any) -> bool:
            if crosses := is_cross_host(ndim, source, target):
                group = format_hosts(sorted({device.process_index for device in source.device_set | target.device_set}))
                self._admit(group)
                self._record(group, "device_put")
            return bool(crosses)

        pxla.ExecuteReplicated.__call__ = first_call
        dispatch._is_supported_cross_host_transfer = cross_host_transfer
        api._post_hook_state = _SharedHook(api._post_hook_state, self._after_cached_call)
        api._update_debug_special_global(None)


class _SharedHook:
    """`jax_debug_nans` uses the same hook, and would replace ours whenever it is switched on or off."""

    def __init__(self, state: Any, ours: Callable[..., None]) -> None:
        self._state, self._ours = state, ours

    def _with(self, theirs: Callable[..., None] | None) -> Callable[..., None]:
        if theirs is None:
            return self._ours

        @protected
        def both(*call: Any) -> None:
            self._ours(*call)
            theirs(*call)

        return both

    def set_global(self, hook: Callable[..., None] | None) -> None:
        self._state.set_global(self._with(hook))

    def set_local(self, hook: Callable[..., None] | None) -> None:
        self._state.set_local(self._with(hook))
