"""This computer's key for logging in to cloud VMs, and those VMs' host keys."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from acc_jupyter import state
from acc_jupyter.errors import InfraError

USER = "acc"
_FOLDER = "ssh"


def public_key() -> str:
    """Makes the pair on first use."""
    private = state.folder(_FOLDER) / "id_ed25519"
    public = private.with_suffix(".pub")
    with FileLock(private.with_suffix(".lock")):
        if not (public.exists() and private.exists()):
            private.unlink(missing_ok=True)
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", USER, "-f", str(private)]
            try:
                subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise InfraError(f"No SSH key could be made: {error}", "install the OpenSSH client.") from None
        return public.read_text().strip()


def knows(cluster_id: str, rank: int) -> bool:
    return _known_hosts(cluster_id, rank).exists()


def settings(cluster_id: str, rank: int, host_key: str | None) -> tuple[str, ...]:
    """SSH settings for one VM. It must show `host_key`, or with none given, whichever it showed first."""
    known_hosts = _known_hosts(cluster_id, rank)
    known_hosts.parent.mkdir(exist_ok=True)
    alias = f"acc-{cluster_id}-{rank}"  # Clouds reuse addresses.
    line = f"{alias} {host_key}\n"
    if host_key and not (known_hosts.exists() and known_hosts.read_text() == line):  # the disk may be full
        with tempfile.NamedTemporaryFile("w", dir=known_hosts.parent, delete=False) as draft:
            draft.write(line)
        Path(draft.name).replace(known_hosts)
    return (
        f"IdentityFile={_quoted(state.folder(_FOLDER) / 'id_ed25519')}",
        "IdentitiesOnly=yes",
        f"UserKnownHostsFile={_quoted(known_hosts)}",
        f"HostKeyAlias={alias}",
        "StrictHostKeyChecking=accept-new",
        "CheckHostIP=no",
        "UpdateHostKeys=no",
        "ControlPath=none",
        "Port=22",
    )


def forget(cluster_id: str) -> None:
    shutil.rmtree(_known_hosts(cluster_id, 0).parent, ignore_errors=True)


def _known_hosts(cluster_id: str, rank: int) -> Path:
    return state.folder(_FOLDER) / cluster_id / f"known_hosts.{rank}"


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("%", "%%") + '"'
