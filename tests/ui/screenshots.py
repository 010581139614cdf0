"""Takes the documentation's pictures. `scripts/screenshots` runs it."""

import io
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from PIL import Image
from playwright.sync_api import expect

from tests import support
from tests.ui.lab import Lab, browse, serve

LAUNCH = "%%acc_launch train\naccelerators: tpu-v6e-16\ninfra: sim  # or k8s, gcp, aws, ssh\nautostop: 30m"
CELL = '%%acc_run\nimport jax\nprint(jax.device_count(), "devices on", jax.process_count(), "hosts")'
EXAMPLES = """from tests.ui import examples  # made-up figures
display(examples.availability(), examples.summary(), examples.devices("tpu-v4-128", "4x4x4"), examples.nodes(1000))"""


def save(subject, path):
    Image.open(io.BytesIO(subject.screenshot())).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(path)


def take(browser, server, folder):
    lab = Lab(
        browser, server, "train.ipynb", [nbformat.v4.new_code_cell("%load_ext acc_jupyter")], width=1180, height=740
    )
    lab.command("notebook:run-all-cells")
    lab.run(LAUNCH)
    lab.run(CELL)
    lab.sidebar.get_by_label("Infra").select_option("sim")
    lab.sidebar.get_by_placeholder("Filter").fill("v6e")
    expect(lab.card("train")).to_contain_text("Useidle")
    expect(lab.sidebar.get_by_role("button", name="tpu-v6e-16")).to_be_visible()
    lab.on_notebook("({content}) => content.scrollToItem(0)")
    save(lab.page, folder / "lab.png")

    lab.page.set_viewport_size({"width": 1280, "height": 1200})
    lab.command("acc-jupyter:open-panel")
    lab.panel.get_by_label("Size").select_option(label="tpu-v6e-16")
    expect(lab.panel).to_contain_text("16 chips")
    expect(lab.panel).to_contain_text("running")
    save(lab.panel, folder / "panel.png")

    lab.set_theme("Dark")
    save(lab.run(EXAMPLES).locator(".jp-OutputArea"), folder / "views.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {name: f"{scratch}/{name}" for name in ("ACC_HOME", "IPYTHONDIR", "KUBECONFIG")}
        os.environ.pop("KUBERNETES_SERVICE_HOST", None)
        try:
            with serve(Path(scratch)) as server, browse() as browser:
                take(browser, server, Path(sys.argv[1]))
        finally:
            support.release_everything()
