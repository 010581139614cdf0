"""Durations, sizes and host lists, as people write and read them."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence

from acc_jupyter.errors import SpecError

_UNIT_WORDS = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    604800: ("w", "week", "weeks"),
}
_SECONDS = {word: seconds for seconds, words in _UNIT_WORDS.items() for word in words}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_PART = rf"({_NUMBER})\s*([a-z]+)\s*"


def parse_duration(text: str, *, bare: str | None = None) -> float:
    """Seconds in `30s`, `90m` or `1h30m`. `bare` is the unit of a lone number, which is otherwise refused."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        if bare is None:
            raise SpecError(f"The duration {cleaned} has no unit.", f"write {cleaned}s, {cleaned}m or {cleaned}h.")
        return float(cleaned) * _SECONDS[bare]
    if clock := re.fullmatch(r"([0-9]{1,6}):([0-9]{1,2})", cleaned):
        large, small = int(clock[1]), int(clock[2])
        raise SpecError(
            f"{cleaned} could be hours and minutes, or minutes and seconds.",
            f"write {large}h{small}m or {large}m{small}s.",
        )
    parts = re.findall(_PART, cleaned) if re.fullmatch(f"(?:{_PART})+", cleaned) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise SpecError(f"{text.strip()[:40]!r} is not a duration.", "write it as 30s, 90m, 8h, 1h30m or 2d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """The largest unit and the one after it: `45s`, `59m`, `1h30m`. Time that has run out is `0s`."""
    whole = max(0, round(seconds))
    for unit, smaller in itertools.pairwise("dhms"):
        count, rest = divmod(whole, _SECONDS[unit])
        if count:
            remainder = rest // _SECONDS[smaller]
            return f"{count}{unit}{remainder}{smaller}" if remainder else f"{count}{unit}"
    return f"{whole}s"


def format_bytes(n: float) -> str:
    """`512 B`, `1.5 GiB`, `16 GiB`."""
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while abs(round(n, 1)) >= 1024 and len(units) > 1:
        n, units = n / 1024, units[1:]
    return f"{round(n, 1):g} {units[0]}"


def parse_hosts(text: str, count: int) -> list[int]:
    """The hosts that `0,2-3` or `all` names in a cluster of `count`, sorted and each once."""
    if text.strip().lower() == "all":
        return list(range(count))
    hosts: set[int] = set()
    for part in text.strip().removesuffix(",").split(","):
        span = re.fullmatch(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?", part.strip())
        if not span or (first := int(span[1])) > (last := int(span[2] or span[1])):
            raise SpecError(f"{text.strip()[:40]!r} is not a list of hosts.", "write it as 0, 0,2-3 or all.")
        if last >= count:
            raise SpecError(
                f"There is no host {last}: the cluster has {counted(count, 'host')}.",
                f"choose from {format_hosts(range(count))}, or all.",
            )
        hosts.update(range(first, last + 1))
    return sorted(hosts)


def format_hosts(hosts: Iterable[int]) -> str:
    """`0,2-3`, which `parse_hosts` reads back."""
    runs: list[list[int]] = []
    for host in sorted(set(hosts)):
        if runs and runs[-1][1] == host - 1:
            runs[-1][1] = host
        else:
            runs.append([host, host])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def name_hosts(hosts: Collection[int]) -> str:
    """`host 1`, or `hosts 0,2-3`."""
    return f"host{'s' * (len(hosts) > 1)} {format_hosts(hosts)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
