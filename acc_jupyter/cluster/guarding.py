"""How a cluster's calls wait for a recovery, which is carried out above them."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from acc_jupyter.errors import AccError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Handle = TypeVar("_Handle", bound="Guarded")


class Guard(Protocol):
    """Stands by a cluster with `recover`."""

    def stand_by(self) -> None:
        """From now on, recover from a loss without waiting for a call."""

    def before_use(self) -> None:
        """Waits for a recovery if one is due, and says what came back."""

    def explain(self, error: AccError) -> AccError | None:
        """What to raise in place of an error that a loss has caused."""


class Guarded:
    guard: Guard | None = None


def guarded(
    method: Callable[Concatenate[_Handle, _Arguments], _Result],
) -> Callable[Concatenate[_Handle, _Arguments], _Result]:
    """For a call that needs the hosts. It is made again after a recovery only if none of it had run."""

    @functools.wraps(method)
    def call(handle: _Handle, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        while guard := handle.guard:
            guard.before_use()
            try:
                return method(handle, *arguments, **options)
            except AccError as error:
                if not (loss := guard.explain(error)):
                    raise
                if error.began:
                    raise loss from None
        return method(handle, *arguments, **options)

    return call
