"""Failures that a user can act on, typed by what the caller should do next."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence


class AccError(Exception):
    """A failure that the user can act on."""

    began = True
    """False where the request that it ended is known to have run none of the user's code."""

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(cause, next_step)
        self.cause, self.next_step = cause, next_step

    def __str__(self) -> str:
        return f"{self.cause}\nNext: {self.next_step}"

    def _render_traceback_(self) -> list[str]:
        return f"{type(self).__name__}: {self}".splitlines()


class SpecError(AccError):
    """The spec, or an argument that stands for part of it, is wrong."""


class NoCluster(AccError):
    """There is no such cluster, or it has ended."""


class Unavailable(AccError):
    """This place cannot supply the hardware now. Another may, and so may waiting."""


class QuotaExceeded(Unavailable):
    """Waiting will not help, and neither will another place under the same quota."""

    def __init__(self, cause: str, next_step: str, covers: str = "") -> None:
        super().__init__(cause, next_step)
        self.covers = covers
        """The start of every `Offer.infra` that shares the quota; empty for this offer alone."""


class InfraError(AccError):
    """The infra cannot be used or did not answer: credentials, permissions, an outage. Never means "gone"."""


class LaunchError(AccError):
    """The hardware was granted but could not be made ready."""


class LinkError(AccError):
    """The cluster cannot be reached. It may well be running."""


class CutShort(LinkError):
    """A transfer broke, and changed nothing. It may be repeated."""


class DevicesBusy(AccError):
    """Someone else holds the devices, or a kernel is still at work."""


class KernelDied(AccError):
    """A kernel's process or its host is gone."""


class OutOfStep(AccError):
    """Hosts have launched different computations, so the next result could be silently wrong."""


class RemoteError(AccError):
    """A cell raised. `ename` and `evalue` are the first failure's; `failures` has each host's."""

    def __init__(
        self,
        cause: str,
        next_step: str,
        failures: Mapping[int, tuple[str, str]] | None = None,
        traceback: Sequence[str] = (),
    ) -> None:
        super().__init__(cause, next_step)
        self.failures = dict(failures or {})
        self.ename, self.evalue = next(iter(self.failures.values()), ("", ""))
        self.traceback = list(traceback)

    def _render_traceback_(self) -> list[str]:
        return self.traceback or super()._render_traceback_()


@contextlib.contextmanager
def naming_unreadable_files(key: str = "") -> Iterator[None]:
    """`key` is the spec's key under which the files are listed."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        cause = f"{error.filename}{f' in `{key}`' * bool(key)} cannot be read: {error.strerror}."
        raise SpecError(
            cause, "restore it, or list it in .skyignore." if key else "mend that, and try again."
        ) from None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a leading space, or nothing."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:100], by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
