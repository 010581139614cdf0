"""A real JupyterLab under a base URL, as on JupyterHub, and a browser's page on it."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

from acc_jupyter.remote.host import free_port
from tests.support import wait_for

CHECKOUT = Path(__file__).parents[2]
BUILT = CHECKOUT / "labextension" / "dist"
PATIENCE_MS = 120_000
_QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]

expect.set_options(timeout=PATIENCE_MS)


def chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@dataclass
class Server:
    url: str
    token: str
    folder: Path


@contextlib.contextmanager
def serve(scratch):
    """It shares this process's ACC_HOME, and uses this checkout's code and built extension."""
    port, token, folder = free_port(), secrets.token_hex(16), scratch / "notebooks"
    server = Server(f"http://127.0.0.1:{port}/user/ada/", token, folder)
    folder.mkdir()
    (scratch / "config" / "jupyter_server_config.d").mkdir(parents=True)
    shutil.copy(CHECKOUT / "labextension" / "server-config.json", scratch / "config" / "jupyter_server_config.d")
    (scratch / "config" / "labconfig").mkdir()
    (scratch / "config" / "labconfig" / "default_setting_overrides.json").write_text(
        '{"@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": false}}'
    )
    variables = {f"JUPYTER_{kind.upper()}_DIR": str(scratch / kind) for kind in ("config", "data", "runtime")}
    variables |= {"PYTHONPATH": str(CHECKOUT), "JUPYTER_TOKEN": token}
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    options += ["--ServerApp.base_url=/user/ada/", f"--LabApp.extra_labextensions_path={BUILT}"]
    options += ["--ServerApp.port_retries=0", "--LabApp.extension_manager=readonly"]
    log = scratch / "server.log"

    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{server.url}api", timeout=5).read()

    with log.open("w") as output:
        command = [sys.executable, "-m", "jupyterlab", *options]
        process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=output, stderr=output)
    try:
        wait_for(answers, 120)
        yield server
    finally:
        process.terminate()
        process.wait(60)


@contextlib.contextmanager
def browse():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=_QUIET_BROWSER)


class Lab:
    def __init__(self, browser, server, path="", cells=(), width=1400, height=1000):
        """With a `path`, on a new notebook there that holds `cells`."""
        if path:
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            nbformat.write(nbformat.v4.new_notebook(metadata=kernel, cells=list(cells)), server.folder / path)
        self.page = browser.new_context(viewport={"width": width, "height": height}).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.goto(f"{server.url}lab{path and '/tree/' + path}?reset&token={server.token}")
        self.page.wait_for_function("window.jupyterapp")
        self._evaluate("jupyterapp.restored.then(() => null)")
        self.sidebar = self.page.locator("#acc-sidebar")
        self.status = self.page.locator(".acc-status")
        self.notebook = self.page.locator(".jp-NotebookPanel:visible")
        self.cells = self.notebook.locator(".jp-Cell")
        self.panel = self.notebook.locator(".acc-panel").last
        if path:
            self.notebook.wait_for()
            self.on_notebook("async ({context, sessionContext}) => { await context.ready; await sessionContext.ready }")
        self.command("acc-jupyter:show-clusters")

    def _evaluate(self, expression, argument=None):
        """Playwright would wait for ever for a promise."""
        too_late = f"new Promise((_, fail) => setTimeout(() => fail(new Error('no answer')), {PATIENCE_MS}))"
        return self.page.evaluate(f"argument => Promise.race([{expression}, {too_late}])", argument)

    def command(self, command, **arguments):
        self._evaluate("jupyterapp.commands.execute(...argument).then(() => null)", [command, arguments])

    def on_notebook(self, script, argument=None):
        """`script` is a JavaScript function of the open notebook's panel."""
        notebook = "[...jupyterapp.shell.widgets('main')].find(widget => widget.sessionContext && widget.isVisible)"
        return self._evaluate(f"({script})({notebook}, argument)", argument)

    def add(self, source):
        index = self.on_notebook(
            """async ({content, sessionContext}, source) => {
                await sessionContext.ready;
                content.model.sharedModel.addCell({cell_type: "code", source, metadata: {trusted: true}});
                content.activeCellIndex = content.widgets.length - 1;
                await content.scrollToItem(content.activeCellIndex);
                return content.activeCellIndex;
            }""",
            source,
        )
        return self.notebook.locator(f".jp-Cell[data-windowed-list-index='{index}']")

    def run(self, source):
        """Returns the cell once it has run."""
        cell = self.add(source)
        self.command("notebook:run-cell")
        return cell

    def sources(self):
        return self.on_notebook("({content}) => content.widgets.map(cell => cell.model.sharedModel.getSource())")

    def restart_kernel(self):
        self.on_notebook("({sessionContext}) => sessionContext.restartKernel()")

    def card(self, name):
        return self.sidebar.get_by_role("listitem", name=name, exact=True)

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def close(self):
        self.page.context.close()
