"""A real Jupyter kernel, driven as a front end would drive it."""

import os
import queue
import re
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client.manager import KernelManager

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class Cell:
    id: str
    messages: list = field(default_factory=list)
    idle: bool = False
    reply: dict | None = None

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name):
        return "".join(content["text"] for content in self.of("stream") if content["name"] == name)

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def result(self):
        return self.of("execute_result")[-1]["data"]["text/plain"]

    @property
    def ename(self):
        return self.reply.get("ename")

    @property
    def error(self):
        return _COLOURS.sub("", "\n".join((self.reply or {}).get("traceback", [])))


class Notebook:
    def __init__(self, folder, python=None, **variables):
        """With `python`, the kernel runs on that interpreter, and the extension is not loaded."""
        self.manager, self._bare = KernelManager(kernel_name="python3"), python is not None
        self.manager.kernel_spec.argv[0] = python or sys.executable
        path = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
        self.manager.start_kernel(cwd=str(folder), env=os.environ | {"PYTHONPATH": path} | variables)
        self.client = self.manager.client()
        self.client.start_channels()
        self._cells = {}
        self._answers = []
        self._greet()

    def _greet(self):
        self.client.wait_for_ready(120)
        if not self._bare:
            self.run("%load_ext acc_jupyter")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def _pump(self):
        try:
            message = self.client.get_iopub_msg(timeout=0.02)
        except queue.Empty:
            pass
        else:
            if cell := self._cells.get(message["parent_header"].get("msg_id")):
                cell.messages.append(message)
                cell.idle |= message["content"].get("execution_state") == "idle"
        while self.client.shell_channel.msg_ready():
            reply = self.client.get_shell_msg()
            if cell := self._cells.get(reply["parent_header"].get("msg_id")):
                cell.reply = reply["content"]
        if self.client.stdin_channel.msg_ready():
            self.prompts.append(self.client.get_stdin_msg()["content"]["prompt"])
            self.client.input(self._answers.pop(0))

    def until(self, condition, timeout=180):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, [
                (c.stdout[-300:], c.stderr[-300:], c.error) for c in self._cells.values()
            ][-2:]
            self._pump()

    def listen(self, seconds):
        deadline = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > deadline)

    def track(self, message_id):
        cell = self._cells[message_id] = Cell(message_id)
        return cell

    def start(self, code, answers=()):
        self._answers, self.prompts = list(answers), []
        return self.track(self.client.execute(code, stop_on_error=False))

    def finish(self, cell):
        self.until(lambda: cell.idle and cell.reply)
        return cell

    def attempt(self, code, answers=()):
        return self.finish(self.start(code, answers))

    def run(self, code, answers=()):
        cell = self.attempt(code, answers)
        assert cell.reply["status"] == "ok", cell.error + cell.stderr
        return cell

    def fail(self, code):
        cell = self.attempt(code)
        assert cell.reply["status"] == "error", cell.stdout
        return cell

    def remote(self, code, flags="", answers=()):
        return self.run(f"%%acc_run {flags}\n{code}", answers)

    def value(self, expression):
        """Of an expression in the notebook's own kernel, whose `repr` is Python."""
        return eval(self.run(f"print(repr({expression}))").stdout)

    def pulled(self, name, flags=""):
        self.run(f"%acc_pull {name} {flags}")
        return self.value(f"{name}.tolist() if hasattr({name}, 'tolist') else {name}")

    @property
    def all_stderr(self):
        return "".join(cell.stderr for cell in self._cells.values())

    def interrupt_after(self, code, text):
        return self.interrupt_when(code, lambda cell: text in cell.stdout)

    def interrupt_when(self, code, condition):
        cell = self.start(code)
        self.until(lambda: condition(cell) or cell.idle)
        self.manager.interrupt_kernel()
        return self.finish(cell)

    def complete(self, code):
        return self.finish(self.track(self.client.complete(code))).reply["matches"]

    def inspect(self, code):
        return _COLOURS.sub("", self.finish(self.track(self.client.inspect(code))).reply["data"].get("text/plain", ""))

    def send_to_widget(self, comm_id, state):
        content = {"comm_id": comm_id, "data": {"method": "update", "state": state, "buffer_paths": []}}
        message = self.client.session.msg("comm_msg", content)
        self.client.shell_channel.send(message)
        cell = self.track(message["header"]["msg_id"])
        self.until(lambda: cell.idle)
        return cell

    def restart(self):
        self.manager.restart_kernel()
        self._greet()

    def kill(self):
        self.manager.signal_kernel(signal.SIGKILL)
