"""Chooses where a spec could run. It creates nothing."""

import concurrent.futures
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from acc_jupyter import providers, state
from acc_jupyter.errors import AccError, SpecError, Unavailable
from acc_jupyter.providers.base import Offer, Provider
from acc_jupyter.records import Record
from acc_jupyter.spec import Config, Infra, Resources, Spec, read_config

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

_HARMLESS_KEYS = {
    "kubernetes",
    "gcp",
    "aws",
    "labels",
    "disk_size",
    "use_spot",
    "runtime_version",
    "gcp_queued_resource",
}
_KEYS_ABOUT_DATA = {"volumes", "existing"}
PROVIDER_KEYS = frozenset(
    _HARMLESS_KEYS | _KEYS_ABOUT_DATA | {"cpus", "memory", "instance_type", "image_id", "reservation", "flex_start"}
)
WORTH_TRYING = ("free", "scalable", "unknown")


def config() -> Config:
    return read_config(state.config_file())


def provider(kind: str) -> Provider:
    return providers.provider(kind, config())


def provider_of(record: Record) -> Provider:
    """A record pins its own place, so a slip in the config file must not keep it from being released."""
    try:
        settings = config()
    except SpecError:
        settings = Config()
    return providers.provider(record.kind, settings)


def in_parallel(ask: Callable[[_Item], _Answer], items: Iterable[_Item]) -> list[_Answer | AccError]:
    def attempt(item: _Item) -> _Answer | AccError:
        try:
            return ask(item)
        except AccError as error:
            return error

    items = list(items)
    if len(items) < 2:
        return [attempt(item) for item in items]
    pool = concurrent.futures.ThreadPoolExecutor(16)
    try:
        return list(pool.map(attempt, items))
    finally:
        pool.shutdown(wait=False)  # an interrupt must not wait for a slow answer


def default_infra() -> list[Infra]:
    """What may be used without being named. It never includes a cloud that the user did not list."""
    found = {str(infra): infra for infra in config().infra}
    for kind in providers.DEFAULT_KINDS:
        for place in provider(kind).default_places():
            found.setdefault(str(infra := Infra.parse(f"{kind}/{place}")), infra)
    return list(found.values())


def places(spec: Spec) -> list[tuple[Resources, Infra]]:
    defaults = default_infra() if any(resources.infra is None for resources in spec.alternatives) else []
    return [(each, infra) for each in spec.alternatives for infra in ([each.infra] if each.infra else defaults)]


def _unheeded(spec: Spec, resources: Resources, kind: str) -> set[str]:
    stated = spec.but(alternatives=(resources,)).stated()
    return (stated & PROVIDER_KEYS) - provider(kind).honours


def notices(spec: Spec, offer: Offer) -> list[str]:
    keys = _unheeded(spec, offer.resources, offer.infra.partition("/")[0])
    return [f"{', '.join(f'`{key}`' for key in sorted(keys))}: no effect on {offer.infra}."] if keys else []


def _offers(spec: Spec, resources: Resources, infra: Infra) -> list[Offer]:
    unheeded = _unheeded(spec, resources, infra.kind)
    # A rehearsal stands in for the machine, but nothing can stand in for data.
    if refused := unheeded & _KEYS_ABOUT_DATA if infra.kind == "sim" else unheeded - _HARMLESS_KEYS:
        return [Offer(str(infra), resources, "none", f"{infra.kind} cannot honour `{'`, `'.join(sorted(refused))}`")]
    found = provider(infra.kind).offers(spec, resources, infra.place)
    if spec.budget is None:
        return found
    unpriced = "its price is not known, so `budget` could not be enforced"
    return [offer if offer.price is not None else Offer(offer.infra, resources, "none", unpriced) for offer in found]


def options(spec: Spec) -> list[Offer]:
    """Every option, with those worth trying first, in the order to try them."""
    wanted = places(spec)
    ranked: list[tuple[tuple[float, ...], Offer]] = []
    for (resources, infra), answer in zip(wanted, in_parallel(lambda pair: _offers(spec, *pair), wanted), strict=True):
        if isinstance(answer, AccError):
            if len(wanted) == 1 or (isinstance(answer, SpecError) and infra.kind not in providers.kinds()):
                raise answer
            answer = [Offer(str(infra), resources, "none", f"{answer.cause} Next: {answer.next_step}")]
        for offer in answer:
            given = spec.alternatives.index(resources) if spec.ordered else 0
            # Hardware that stands free is already paid for.
            price = 0 if offer.supply == "free" and offer.price is None else offer.price
            ranked.append(((offer.supply not in WORTH_TRYING, given, math.inf if price is None else price), offer))
    return [offer for _, offer in sorted(ranked, key=lambda pair: pair[0])]


def nothing_fits(spec: Spec, attempts: Sequence[tuple[Offer, str]]) -> Unavailable:
    wanted = " or ".join(dict.fromkeys(resources.shape.label for resources in spec.alternatives))
    lines = "".join(f"\n  {offer.infra}, {offer.shape.label}: {reason}" for offer, reason in attempts)
    if all(offer.infra == "sim" for offer, _ in attempts) and attempts:
        return Unavailable(f"{wanted} does not fit.{lines}", "rehearse with a smaller shape.")
    return Unavailable(
        f"{wanted} is not available.{lines}",
        "see %acc_avail, name another `infra`, wait with --retry-until-up, or rehearse on CPUs with `infra: sim`.",
    )
