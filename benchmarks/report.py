"""Takes turns between the sides of a comparison, and keeps the medians as Markdown."""

import statistics
import sys

_COLUMNS = {"peer": "Peer", "magic": "Magic", "python": "Python", "script": "Peer's script", "acc": "`acc`"}
_MEASURED_AGAINST = {"magic": "peer", "python": "peer", "acc": "script"}


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def hosts_label(count):
    return f"{count} host{'s' * (count > 1)}"


def table(head, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))


def medians(sides, rounds):
    """Each side returns its figures by name. The result has them by name, then by side."""
    names, samples = list(sides), {}
    for turn in range(rounds):
        # What ran just before decides how warm the caches are, and how quickly memory is to be had.
        order = names[turn % len(names) :] + names[: turn % len(names)]
        for side in order[:: -1 if turn % 2 else 1]:
            for name, figure in sides[side]().items():
                samples.setdefault(name, {}).setdefault(side, []).append(figure)
    return {name: {side: statistics.median(all_) for side, all_ in found.items()} for name, found in samples.items()}


def median_times(sides, rounds):
    """For sides that return one time each."""
    return medians({name: lambda side=side: {"": side()} for name, side in sides.items()}, rounds)[""]


class Report:
    def __init__(self, size):
        self._size = size
        self._rows, self._notes, self.tables = [], [], []

    def sizes(self, usual, large):
        """The cases that were asked for."""
        return [*(usual if self._size != "large" else ()), *(large if self._size != "usual" else ())]

    def row(self, work, figures, target, rounds, show=duration):
        """Less is better. A side that is no column, such as a floor, is left to the caller."""

        def cell(side):
            if side not in figures:
                return ""
            if side not in _MEASURED_AGAINST:
                return show(figures[side])
            ratio = figures[_MEASURED_AGAINST[side]] / figures[side]
            mark = "**" * (ratio < (target[side] if isinstance(target, dict) else target))
            return f"{show(figures[side])}, {mark}{ratio:.3g}x{mark}"

        targets = dict.fromkeys(target.values()) if isinstance(target, dict) else [target]
        self._rows.append([work, *map(cell, _COLUMNS), ", ".join(f"{each}x" for each in targets), rounds])
        print(*self._rows[-1], sep=" | ", file=sys.stderr)

    def compare(self, work, target, rounds, **sides):
        self.row(work, median_times(sides, rounds), target, rounds)

    def note(self, what, text):
        self._notes.append([what, text])
        print(what, text, sep=" | ", file=sys.stderr)

    def __str__(self):
        compared = [table(["Work", *_COLUMNS.values(), "Target", "Rounds"], self._rows)] * bool(self._rows)
        noted = [table(["Also measured", ""], self._notes)] * bool(self._notes)
        return "\n\n".join([*compared, *noted, *self.tables])
