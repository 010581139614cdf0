"""Counts a client's calls, to a cloud's API and over SSH alike, and can spoil any one of them."""

import os
import shutil
import signal
from pathlib import Path

_SSH = """#!/bin/sh
cd "{folder}"
case " $* " in *" -W "*) exec "{ssh}" -F "{folder}/ssh_config" "$@" ;; esac
echo ssh >>calls
if [ -e plan ] && read -r number victim <plan && [ "$(wc -l <calls)" -ge "$number" ] && mv plan done 2>/dev/null; then
  "{ssh}" -F "{folder}/ssh_config" "$@" >/dev/null 2>&1
  [ -z "$victim" ] || kill -s KILL "$victim"
  echo "Connection closed by remote host" >&2
  exit 255
fi
exec "{ssh}" -F "{folder}/ssh_config" "$@"
"""


class Wiretap:
    """Its folder goes first on the PATH. The `ssh` there is the real one, reading `ssh_config` as the user's config."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ssh_config = folder / "ssh_config"
        (folder / "ssh").write_text(_SSH.format(folder=folder, ssh=shutil.which("ssh")))
        (folder / "ssh").chmod(0o755)
        self.reset()

    @property
    def calls(self) -> list[str]:
        return (self.folder / "calls").read_text().splitlines()

    def spoiled(self) -> bool:
        """Whether it came to that. No later call is spoiled."""
        (self.folder / "plan").unlink(missing_ok=True)
        return (self.folder / "done").exists()

    def forget_hosts(self) -> None:
        self.ssh_config.write_text(f"UserKnownHostsFile {self.folder}/known_hosts\n")
        (self.folder / "known_hosts").write_text("")

    def reset(self) -> None:
        (self.folder / "calls").write_text("")
        for name in ("plan", "done"):
            (self.folder / name).unlink(missing_ok=True)

    def spoil(self, number: int, victim: int | None = None) -> None:
        """That call takes effect, but its reply is lost, and the process `victim` is killed."""
        self.reset()
        (self.folder / "plan").write_text(f"{number} {victim or ''}\n")

    def loses_reply_to(self, call: str) -> bool:
        """For a stand-in to ask once it has carried a call out."""
        with (self.folder / "calls").open("a") as calls:
            print(call, file=calls)
        try:
            number, *victim = map(int, (self.folder / "plan").read_text().split())
            if len(self.calls) < number:
                return False
            (self.folder / "plan").rename(self.folder / "done")
        except FileNotFoundError:
            return False
        for pid in victim:
            os.kill(pid, signal.SIGKILL)
        return True
