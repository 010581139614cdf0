"""What the panel's and the sidebar's controls stand for in the API."""

from collections.abc import Callable

from acc_jupyter import api, planner, providers
from acc_jupyter.display import choices


def places() -> list[str]:
    """A cloud that the user has not listed is offered, but is asked nothing until it is chosen."""
    pools = [f"ssh/{pool}" for pool in planner.config().ssh]
    clouds = [kind for kind in providers.kinds() if kind not in ("local", "k8s", "ssh", "sim")]
    return list(dict.fromkeys([*map(str, planner.default_infra()), *pools, *clouds, "sim"]))


def _start(name: str) -> None:
    api.get(name).start()
    api.attach(name)


PERFORM: dict[str, Callable[[str], object]] = {
    "attach": api.attach,
    "start": _start,
    "extend": lambda name: api.get(name).extend(choices.EXTENSION),
    "stop": lambda name: api.get(name).stop(),
    "release": api.down,
}
"""By the verbs of `choices.actions`. Each takes a cluster's name."""
