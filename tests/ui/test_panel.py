"""The panel's form, where a browser could not time the click or supply the hardware."""

import threading

import ipywidgets as w

from acc_jupyter import api, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.display import views
from acc_jupyter.widgets.launch_form import LaunchForm
from tests.support import wait_for
from tests.ui import examples


def inside(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from inside(child)


def control(form, label):
    return next(widget for widget in inside(form.widget) if getattr(widget, "description", "") == label)


def text(form):
    return "".join(widget.value for widget in inside(form.widget) if isinstance(widget, w.HTML))


def ready(form):
    wait_for(lambda: not control(form, "Launch").disabled)
    return form


def opened(launch_ended=lambda: None):
    form = LaunchForm(launch_ended)
    form.picker.refresh()
    return ready(form)


def test_a_cancel_in_the_last_stage_releases_only_what_that_launch_created(acc_home, monkeypatch):
    ended = threading.Semaphore(0)
    form = opened(ended.release)
    monkeypatch.setattr(Cluster, "attach_ray", lambda _: control(form, "Cancel").click())
    control(form, "Name").value = "late"

    def launch_and_cancel():
        control(ready(form), "Launch").click()
        assert ended.acquire(timeout=180)
        return state.names()

    assert launch_and_cancel() == []
    assert "Cancelled" in text(form)
    api.launch(form.picker.keys(), name="late", ray=False)
    assert launch_and_cancel() == ["late"]


def test_the_form_starts_on_free_hardware_and_shows_only_its_own_price(acc_home, monkeypatch):
    acc_home.mkdir(exist_ok=True)
    (acc_home / "config.yaml").write_text("infra: [k8s/research]")
    slow_may_answer, asked = threading.Event(), []

    def plan(keys):
        if keys["accelerators"] == "L4:1":
            asked.append(threading.current_thread())
            slow_may_answer.wait(60)
        price = {"L4:1": 1, "L4:4": 4}.get(keys["accelerators"])
        return views.Plan([views.Option(keys["infra"], keys["accelerators"], 1, 1, price, "free", "")])

    monkeypatch.setattr(api, "availability", lambda infra=None: examples.availability())
    monkeypatch.setattr(api, "plan", plan)
    form = opened()
    assert form.picker.keys() == {"accelerators": "tpu-v6e-8", "infra": "k8s/research"}
    assert "price unknown" in text(form)
    assert "H100 (0 free)" in dict(control(form, "Accelerator").options)

    control(form, "Accelerator").value = "L4"
    assert control(form, "Launch").disabled
    control(form, "Size").value = "L4:4"
    ready(form)
    slow_may_answer.set()
    wait_for(lambda: asked)[0].join()
    assert "$4.00/h" in text(form)
    assert "$1.00/h" not in text(form)
