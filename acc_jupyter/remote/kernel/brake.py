"""Stops every host at the same step.

Each loop at the top level of a cell has a gate at the start of its body, and so has each launch over the whole
slice. On an interrupt the hub pauses the gates, learns how far each host has come, and names one pass of one gate
that none has reached.
"""

import ast
import threading
import time
from typing import Any

GATE_NAME = "__acc_gate__"
LAUNCHES = -1
_PREFERRED_PERIOD_S = 10
_LONGEST_PERIOD_S = 60


class Brake:
    def __init__(self) -> None:
        self._decided = threading.Event()
        self._parents: dict[int, int | None] = {}
        self.reset()

    def reset(self) -> None:
        self._engaged = False
        self._target: tuple[int | None, int] = (None, 0)
        self._passes: dict[int, tuple[int, float, float]] = {}
        self._latest: int | None = None
        self._parents.clear()

    def gate(self, key: int) -> None:
        count, _, last = self._passes.get(key) or (0, 0.0, 0.0)
        self._passes[key] = (count + 1, last, time.monotonic())
        if key != LAUNCHES:
            self._latest = key
        if self._engaged:
            self._decided.wait(10)
            if key == self._target[0] and count + 1 >= self._target[1]:
                self._engaged = False
                raise KeyboardInterrupt

    def pause(self) -> None:
        self._decided.clear()
        self._engaged = True

    def stop_at(self, key: int | None, count: int) -> None:
        self._target = (key, count)
        self._decided.set()

    def counts(self) -> dict[int, int]:
        return {key: count for key, (count, _, _) in self._passes.copy().items()}

    def stops(self) -> list[tuple[int, float]]:
        """The outermost loop that turns quickly enough, since an inner one may be half-way through an update."""
        now, passes = time.monotonic(), self._passes.copy()
        periods = {key: max(now - last, last - before if before else 0) for key, (_, before, last) in passes.items()}
        nest: list[int] = []
        key = self._latest
        while key is not None and key in passes:
            nest.insert(0, key)
            key = self._parents.get(key)
        steady = [key for key in nest if passes[key][0] > 1 and periods[key] <= _PREFERRED_PERIOD_S]
        stops = [(key, periods[key]) for key in steady[:1] or nest[-1:] if periods[key] <= _LONGEST_PERIOD_S]
        if periods.get(LAUNCHES, _LONGEST_PERIOD_S) <= _PREFERRED_PERIOD_S:
            stops.append((LAUNCHES, periods[LAUNCHES]))
        return stops

    def visit(self, node: Any, parent: int | None = None) -> Any:
        """IPython's AST transformer: adds the gates."""
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            key = len(self._parents)
            self._parents[key], parent = parent, key
            call = ast.Expr(ast.Call(ast.Name(GATE_NAME, ast.Load()), [ast.Constant(key)], []))
            for part in ast.walk(call):
                ast.copy_location(part, node.test if isinstance(node, ast.While) else node.target)
            node.body.insert(0, call)
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            for child in ast.iter_child_nodes(node):
                self.visit(child, parent)
        return node
