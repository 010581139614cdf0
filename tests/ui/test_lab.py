"""JupyterLab in Chromium, used as a person would."""

import re
from types import SimpleNamespace

import nbformat
from playwright.sync_api import expect

from acc_jupyter import api, state
from acc_jupyter.remote import processes
from acc_jupyter.server import answers
from tests import support
from tests.ui import examples

MARKUP = "<img src=x><b>bold</b>"
REMOTE = re.compile("acc-remote")


def press(where, label):
    where.get_by_role("button", name=label, exact=True).click()


def choose(panel, field, label):
    panel.get_by_label(field, exact=True).select_option(label=label)


def test_from_the_first_click_to_the_release(open_lab):
    lab = open_lab()
    expect(lab.status).to_have_text("No clusters")
    press(lab.sidebar, "New cluster")
    panel = lab.panel
    choose(panel, "Size", "tpu-v6e-4")
    expect(panel).to_contain_text("1 host · 4 chips · 32 GiB a chip · topology 2x2")
    panel.get_by_label("Name").fill("train")
    expect(panel.locator("pre")).to_have_text("%%acc_launch train accelerators: tpu-v6e-4 infra: sim autostop: 1h")
    press(panel, "Launch")
    expect(panel).to_contain_text("train is ready")
    expect(panel).to_contain_text("Reserving tpu-v6e-4 on sim")

    cell = lab.run(
        "%%acc_run\nimport jax\ntotal = int(jax.numpy.arange(jax.device_count()).sum())\nprint('sum', total)"
    )
    expect(cell).to_contain_text("sum 6")
    expect(cell).to_have_class(REMOTE)
    card = lab.card("train")
    expect(card).to_contain_text("tpu-v6e-4 (simulated) on sim")
    expect(lab.status).to_have_text("train: tpu-v6e-4 (simulated) · $0.00/h")

    switch = lab.notebook.get_by_role("switch")
    switch.click()
    cell = lab.run("print('auto', total)")
    expect(cell).to_contain_text("auto 6")
    expect(cell).to_have_class(REMOTE)
    switch.click()
    expect(lab.run("print('here', 'total' in globals())")).to_contain_text("here False")
    expect(switch).not_to_be_checked()
    lab.run("%acc_auto on")
    expect(switch).to_be_checked()

    lab.restart_kernel()
    expect(switch).not_to_be_checked()
    expect(cell).not_to_have_class(REMOTE)
    switch.click()
    expect(lab.page.get_by_role("alert").filter(has_text="no current cluster")).to_be_visible()
    expect(switch).not_to_be_checked()
    press(card, "Attach")
    expect(lab.notebook).to_contain_text("Cluster train")
    expect(lab.run("%%acc_run\nprint('kept', total)")).to_contain_text("kept 6")

    record = state.load("train")
    press(card, "Release")
    press(lab.page.get_by_role("dialog"), "Keep it")
    press(card, "Extend 1h")
    expect(card).to_contain_text(re.compile(r"(1h\d+m|2h) if idle"))
    press(card, "Release")
    press(lab.page.get_by_role("dialog"), "Release")
    expect(lab.status).to_have_text("No clusters")
    assert (state.names(), processes.find(record.id)) == ([], [])


def test_the_panel_shows_errors_cancels_cleanly_and_releases(open_lab):
    lab = open_lab("panel.ipynb")
    lab.command("acc-jupyter:open-panel")
    panel = lab.panel
    expect(panel).to_contain_text("fits now")
    panel.get_by_label("Slices").fill("1000")
    panel.get_by_label("Name").click()
    expect(panel).to_contain_text("does not fit")
    expect(panel.get_by_role("button", name="Launch")).to_be_disabled()
    panel.get_by_label("Slices").fill("1")
    panel.get_by_label("Name").fill(MARKUP)
    expect(panel).to_contain_text("fits now")
    press(panel, "Launch")
    expect(panel.get_by_role("alert")).to_contain_text(f"'{MARKUP}' cannot name a cluster")
    expect(panel.locator("img")).to_have_count(0)

    panel.get_by_label("Name").fill("doomed")
    press(panel, "Launch")
    record = support.wait_for(lambda: state.load("doomed"))
    support.wait_for(lambda: processes.find(record.id))
    press(panel, "Cancel")
    expect(panel).to_contain_text("Cancelled.")
    assert (state.names(), processes.find(record.id)) == ([], [])

    cluster = api.launch(name="listed", infra="sim", framework="none", ray=False)
    press(panel, "Extend 1h")
    support.wait_for(lambda: cluster.status().idle_left_s > 3600)
    press(panel, "Release")
    expect(panel).to_contain_text("Release listed?")
    assert state.names() == ["listed"]
    press(panel, "Release")
    expect(panel).to_contain_text("No clusters.")
    assert state.names() == []


def test_notifications_before_a_limit_and_after_an_ending(open_lab):
    lab = open_lab()
    cluster = api.launch(name="brief", infra="sim", framework="none", time_limit="290s", ray=False)
    warning = lab.page.get_by_role("alert").filter(has_text="brief will be released in")
    press(warning, "Extend 1h")
    support.wait_for(lambda: cluster.status().time_left_s > 3600)

    cluster.disconnect()
    processes.end(cluster.record.id)  # as a preemption would
    expect(lab.page.get_by_role("alert").filter(has_text="brief has ended")).to_be_visible()
    expect(lab.status).to_have_text("No clusters")


def test_the_sidebar_keeps_markup_as_text_and_adds_up_the_spend(open_lab, monkeypatch):
    lab = open_lab()
    prices = [{"price": 43.2, "detail": MARKUP}, {"price": 2.5}, {"price": None}, {"price": 99, "state": "stopped"}]
    rows = [answers.describe(examples.summary(name=f"{MARKUP}{n}", **each)) for n, each in enumerate(prices)]
    endings = [{"id": "a", "text": f"ended {MARKUP}", "age_s": 10}]
    monkeypatch.setattr(api, "get", lambda _: SimpleNamespace(devices=lambda: examples.devices("tpu-v6e-4", "2x2")))
    lab.page.route("**/memory?*", lambda route: route.fulfill(json=answers.memory("any")))
    listing = {"clusters": rows, "notes": [MARKUP], "endings": endings}
    lab.page.route("**/acc_jupyter/clusters?*", lambda route: route.fulfill(json=listing))
    expect(lab.status).to_have_text("3 clusters · $45.70/h + 1 unpriced")
    expect(lab.card(f"{MARKUP}0").locator(".acc-note")).to_have_text(MARKUP)
    expect(lab.card(f"{MARKUP}0")).to_contain_text("71 GiB of 128 GiB")
    expect(lab.page.get_by_role("alert").filter(has_text=f"ended {MARKUP}")).to_be_visible()
    expect(lab.page.locator("img[src=x]")).to_have_count(0)

    lab.page.route("**/acc_jupyter/clusters?*", lambda route: route.fulfill(status=409, json={"message": "No luck."}))
    expect(lab.sidebar).to_contain_text("This list is out of date. No luck.")
    expect(lab.status).to_have_text("Clusters unknown")


def test_an_untrusted_notebook_keeps_its_views_and_a_launch_cell_is_yaml(open_lab):
    saved = [examples.summary(), examples.devices("tpu-v6e-16", "4x4")]
    outputs = [nbformat.v4.new_output("display_data", {"text/html": view._repr_html_()}) for view in saved]
    lab = open_lab("saved.ipynb", [nbformat.v4.new_code_cell("results", outputs=outputs)])
    first = lab.cells.first
    expect(first).to_contain_text("$18.36 at $43.20/h")
    expect(first.locator("style")).to_have_count(0)
    expect(first.locator("progress")).to_have_count(17)
    expect(first.locator(".acc-badge")).to_have_css("border-radius", "10px")
    expect(first.locator(".acc-plane td").first).to_have_css("background-color", re.compile(r"0\.38\)"))

    lab.sidebar.get_by_label("Infra").select_option("sim")
    lab.sidebar.get_by_placeholder("Filter").fill("h200")
    lab.sidebar.get_by_role("button", name="H200").click()
    expect(lab.cells).to_have_count(3)
    assert lab.sources()[1:] == ["%load_ext acc_jupyter", "%%acc_launch\naccelerators: H200:1\ninfra: sim"]
    language = lab.cells.last.locator(".cm-content")
    expect(language).to_have_attribute("data-language", "yaml")
    lab.on_notebook("({content}) => content.activeCell.model.sharedModel.setSource('x = 1')")
    expect(language).to_have_attribute("data-language", "python")
    assert state.names() == []
