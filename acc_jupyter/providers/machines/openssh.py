"""The system's OpenSSH client, so that the user's config, agent and jump hosts all apply."""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import IO, Any

from acc_jupyter.errors import InfraError, LaunchError

CONNECT_SECONDS = 15
_SETTINGS = (
    "BatchMode=yes",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
    # Use a shared connection that the user has opened, as second factors need, but never become one.
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
)
_SSH_FAILED = 255
_OUTPUT_FOLLOWS = "acc-output-follows"
_TUNNEL_OPEN = re.compile(r"open confirm|mux_client_request_stdio_fwd: master session id")
_CHATTER = ("debug", "OpenSSH_", "Authenticated to", "Warning: Permanently added", "@@@")


class SshError(InfraError):
    """A host could not be reached or logged in to."""

    @property
    def denied(self) -> bool:
        return "Permission denied" in self.cause

    @property
    def logged_in(self) -> bool:
        """It was only a tunnel's far end that did not answer."""
        return "open failed" in self.cause


@dataclass(frozen=True)
class Login:
    destination: str
    settings: tuple[str, ...] = ()

    def run(self, script: str, timeout: float = 60) -> str:
        """A shell script's output. It travels on standard input, so it may hold secrets and suits any login shell."""
        # The braces make the shell read all of it before running any, in case the link drops half way.
        text = f"{{\necho; echo {_OUTPUT_FOLLOWS}\n{script}\n}} </dev/null\n"
        pipe = subprocess.PIPE
        with self._start([], ["sh"], stdin=pipe, stdout=pipe) as ssh:
            try:
                output, complaint = ssh.communicate(text, timeout + CONNECT_SECONDS)
            except subprocess.TimeoutExpired:
                raise self._error("It did not answer in time.") from None
            finally:
                _end(ssh)
        _, reached, output = output.partition(f"{_OUTPUT_FOLLOWS}\n")
        if ssh.returncode == _SSH_FAILED or ssh.returncode < 0 or not reached:
            raise self._error(complaint)
        if ssh.returncode:
            raise LaunchError(f"On {self.destination}: {_gist(complaint)}", "put that right, and try again.")
        return output

    def tunnel(self, port: int) -> socket.socket:
        """A socket to a port on the host's loopback, carried by an `ssh` that ends when the socket is closed."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            # Only its debug log tells when the far end has accepted.
            ssh = self._start(["-o", "LogLevel=DEBUG2", "-W", f"127.0.0.1:{port}"], [], stdin=theirs, stdout=theirs)
            on_failure.callback(_end, ssh)
            complaint: Future[str | None] = Future()
            threading.Thread(target=_attend, args=(ssh, complaint), name="acc-tunnel", daemon=True).start()
            try:
                said = complaint.result(2 * CONNECT_SECONDS)
            except TimeoutError:
                said = "It did not answer in time."
            if said is not None:
                raise self._error(said)
            on_failure.pop_all()
        return ours

    def _start(self, flags: list[str], command: list[str], stdin: Any, stdout: Any) -> subprocess.Popen[str]:
        settings = (*self.settings, *_SETTINGS, f"ConnectTimeout={CONNECT_SECONDS}")
        options = [word for setting in settings for word in ("-o", setting)]
        try:
            # In a session of its own, a notebook's interrupt does not reach it and it has no terminal to prompt on.
            return subprocess.Popen(
                ["ssh", *options, *flags, "--", self.destination, *command],
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except FileNotFoundError:
            raise InfraError("There is no ssh on this computer's PATH.", "install the OpenSSH client.") from None

    def _error(self, complaint: str) -> SshError:
        by_hand = f"`ssh {shlex.quote(self.destination)}`"
        if "HOST IDENTIFICATION HAS CHANGED" in complaint:
            complaint = "Its host key is not the one on record."
            step = f"find out why before trusting it; {by_hand} shows both keys."
        elif "Host key verification failed" in complaint:
            step = f"run {by_hand} once in a terminal, to check and accept its host key."
        elif "Permission denied" in complaint:
            step = f"make {by_hand} work with no prompt: load your key with `ssh-add`, or send it with `ssh-copy-id`."
        elif "administratively prohibited" in complaint:
            step = "ask its administrator for `AllowTcpForwarding local` in sshd_config."
        else:
            step = f"check that {by_hand} works from this computer."
        return SshError(f"SSH to {self.destination} failed: {_gist(complaint)}", step)


def _attend(ssh: subprocess.Popen[str], complaint: Future[str | None]) -> None:
    """Gives None once the tunnel is open, or else what `ssh` said. Then drains its log, and reaps it."""
    log: IO[str] = ssh.stderr  # type: ignore[assignment]
    said = []
    with ssh:
        for line in log:
            if _TUNNEL_OPEN.search(line):
                complaint.set_result(None)
                break
            said.append(line)
        else:
            complaint.set_result("".join(said))
        for _ in log:
            pass


def _end(ssh: subprocess.Popen[str]) -> None:
    if ssh.poll() is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(ssh.pid, signal.SIGKILL)  # The group holds its proxy commands too.


def _gist(complaint: str) -> str:
    lines = [line.strip() for line in complaint.splitlines() if line.strip() and not line.startswith(_CHATTER)]
    return " ".join(lines[-4:])[-600:] or "It gave no reason."
