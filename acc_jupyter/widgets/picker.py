"""Chooses hardware from what is available, and says whether it fits and what it costs."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ipywidgets as w

from acc_jupyter import api, hardware
from acc_jupyter.display import choices
from acc_jupyter.display.live import in_background
from acc_jupyter.display.views import Option
from acc_jupyter.display.views.listing import hourly
from acc_jupyter.display.views.supply import known_sum
from acc_jupyter.hardware import Shape
from acc_jupyter.providers.base import Stock
from acc_jupyter.units import counted
from acc_jupyter.widgets import controls
from acc_jupyter.widgets.parts import Messages, markup, set_visible

_CPU = "CPU only"
_VERDICTS = {
    "free": "fits now",
    "scalable": "fits after scaling up",
    "unknown": "worth trying",
    "busy": "busy now",
    "none": "does not fit",
}


def field(kind: Any, label: str, **options: Any) -> Any:
    return kind(description=label, layout={"width": "auto"}, style={"description_width": "84px"}, **options)


def _first_choice(places: Sequence[str]) -> str:
    stock = sorted(api.availability(), key=lambda row: row.free == 0)
    return next((place for row in stock for place in places if f"{row.infra}/".startswith(f"{place}/")), "sim")


def _with_free(label: str, rows: Iterable[Stock]) -> str:
    """What sim has free is only this machine's memory."""
    counts = [row.free for row in rows if row.infra != "sim"]
    free = known_sum(counts) if counts else None
    return label if free is None else f"{label} ({free} free)"


def _replace_options(dropdown: Any, options: Sequence[tuple[str, str]], otherwise: str) -> None:
    before = dropdown.value
    dropdown.options = options
    dropdown.value = before if before in [value for _, value in options] else otherwise


class Picker:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self.option: Option | None = None
        """What a launch of `keys` would try first. `None` until that is known."""
        self._families: dict[str, dict[str, list[Stock]]] = {}
        self._shapes: dict[str, Shape] = {}
        self._filling = False
        self._question = 0
        self._infra = field(w.Dropdown, "Where")
        self._family = field(w.Dropdown, "Accelerator")
        self._size = field(w.Dropdown, "Size")
        self._count = field(w.BoundedIntText, "Machines", value=1, min=1, max=1024)
        self._spot = field(w.Checkbox, "Spot: cheaper, and may be taken back")
        self.offer, self._stock_notes, self._messages = w.HTML(), w.HTML(), Messages()
        self.fields = [self._infra, self._family, self._size, self._count, self._spot]
        self.verdict = [self.offer, self._stock_notes, self._messages.widget]
        self._when_chosen(self._infra, self._ask_for_stock)
        self._when_chosen(self._family, self._list_sizes)
        for control in (self._size, self._count, self._spot):
            self._when_chosen(control, self._ask_for_plan)

    def _when_chosen(self, control: Any, react: Callable[[], None]) -> None:
        control.observe(lambda _: None if self._filling else react(), "value")

    def _fill(self, dropdown: Any, options: Sequence[tuple[str, str]], otherwise: str) -> None:
        self._filling = True
        try:
            _replace_options(dropdown, options, otherwise)
        finally:
            self._filling = False

    def keys(self) -> dict[str, Any]:
        keys = {"accelerators": self._size.value, "infra": self._infra.value}
        keys |= {"num_nodes": self._count.value * (self._count.value > 1), "use_spot": self._spot.value}
        return {key: value for key, value in keys.items() if value}

    def _ask(self, look: Callable[[], Any], answered: Callable[[Any], None]) -> None:
        """An answer that a later choice has overtaken is dropped, so the price shown is always the form's."""
        question = self._question = self._question + 1
        self.option, self.offer.value = None, markup("notes", ["Looking…", "\N{NO-BREAK SPACE}"])
        self._messages.clear()
        self._changed()

        def work() -> None:
            try:
                answer = look()
                if question == self._question:
                    answered(answer)
            except Exception as error:
                if question == self._question:
                    self.offer.value = ""
                    self._messages.failure(error)

        in_background(work)

    def refresh(self) -> None:
        def look() -> tuple[list[str], str]:
            places = controls.places()
            return places, self._infra.value if self._infra.value in places else _first_choice(places)

        def list_places(answer: tuple[list[str], str]) -> None:
            places, first = answer
            self._fill(self._infra, [(p + " (simulated on CPUs)" * (p == "sim"), p) for p in places], first)
            self._ask_for_stock()

        self._ask(look, list_places)

    def _ask_for_stock(self) -> None:
        infra = self._infra.value
        rented = infra not in ("sim", "local") and not infra.startswith("ssh")
        self._filling = True
        self._spot.value &= rented
        self._filling = False
        set_visible(self._spot, rented)
        self._stock_notes.value = ""
        for control in self.fields[1:]:
            control.disabled = True
        self._ask(functools.partial(api.availability, infra=infra), self._list_families)

    def _list_families(self, stock: Any) -> None:
        families: dict[str, dict[str, list[Stock]]] = {}
        self._shapes = {"": hardware.CPU}
        for row in stock:
            for request, shape in choices.requests(row).items():
                family = f"TPU {shape.family}" if shape.kind == "tpu" else shape.family
                families.setdefault(family, {}).setdefault(request, []).append(row)
                self._shapes[request] = shape
        self._families = families | {_CPU: {"": []}}
        rows = {name: {row for each in sizes.values() for row in each} for name, sizes in self._families.items()}
        free = [name for name in rows if any(row.free != 0 for row in rows[name])]
        first = "TPU v6e" if "TPU v6e" in free else [*free, *rows][0]
        self._fill(self._family, [(_with_free(name, rows[name]), name) for name in rows], first)
        self._stock_notes.value = markup("notes", stock.notes)
        for control in self.fields:
            control.disabled = False
        self._list_sizes()

    def _list_sizes(self) -> None:
        sizes = self._families[self._family.value]
        ordered = sorted(sizes, key=lambda request: self._shapes[request].chips)
        is_tpu = self._shapes[ordered[0]].kind == "tpu"
        options = [(_with_free(self._shapes[r].label, sizes[r] if is_tpu else []), r) for r in ordered]
        free = [request for request in ordered if any(row.free != 0 for row in sizes[request])]
        self._fill(self._size, options, [*free, *ordered][0])
        self._count.description = "Slices" if is_tpu else "Machines"
        self._ask_for_plan()

    def _ask_for_plan(self) -> None:
        self._ask(functools.partial(api.plan, self.keys()), self._show_plan)

    def _show_plan(self, plan: Sequence[Option]) -> None:
        if not plan:
            self.offer.value = markup("failure", f"{self._infra.value} offers nothing of this shape.")
            return
        option, shape = plan[0], self._shapes[self._size.value]
        size = [
            counted(option.hosts, "host"),
            counted(option.chips, "chip") if option.chips else "",
            f"{shape.memory_gib:g} GiB a chip" if shape.memory_gib else "",
            f"topology {shape.topology}" if shape.topology else "",
        ]
        price = "price unknown" if option.price is None else hourly(option.price)
        verdict = _VERDICTS.get(option.availability, option.availability)
        self.offer.value = markup("offer", " · ".join(filter(None, size)), price, verdict, option)
        self.option = option
        self._changed()
