"""The shell scripts that arm, start and ask after one host, built on the functions in `host.sh`."""

import base64
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from acc_jupyter.providers import boot, targets
from acc_jupyter.providers.machines.calls import at_once
from acc_jupyter.providers.machines.openssh import Login
from acc_jupyter.records import Record
from acc_jupyter.spec import Spec

FUNCTIONS = Path(__file__).with_name("host.sh").read_text()
_INSTALLERS_READ = re.compile(r"(PIP|UV)_\w+|(https?|no|all)_proxy|SSL_CERT_FILE|(REQUESTS|CURL)_CA_BUNDLE", re.I)


@dataclass(frozen=True)
class Host:
    login: Login
    address: str
    """Where the cluster's other hosts reach it."""
    folder: str
    """The cluster's folder there, as a shell word."""

    def run(self, script: str, timeout: float = 60) -> str:
        return self.login.run(within(self.folder, script), timeout)


class Report(NamedTuple):
    state: str
    """`absent`, `unarmed`, `armed`, `booted`, `ended`, or `stopping` if it has ended and its disk is to be kept."""
    reason: str

    @property
    def leased(self) -> bool:
        return self.state in ("armed", "booted")


def within(folder: str, script: str) -> str:
    return f"folder={folder}\n{FUNCTIONS}\n{script}\n"


def write(name: str, text: str) -> str:
    """`printf` is built in, so the text is on no command line."""
    return f'printf %s {shlex.quote(text)} >"$folder/{name}" || exit'


def arm(last_step: str, holds: Sequence[str] = ()) -> str:
    """Starts the keeper, which follows the lease with `last_step`. The caller has taken its turn."""
    keeper = within("${0%/*}", f'sh "$folder/lease.sh" "$folder" {boot.BOOT_SECONDS}\n{last_step}')
    return f"""
if ! alive keeper; then
  rm -f "$folder/ended"
  cat $this_boot >"$folder/boot-id"
  {write("lease.sh", boot.LEASE)}
  {write("keeper.sh", keeper)}
  detach keeper {shlex.join(f"acc-holds={device}" for device in holds)}
fi"""


def installer_variables(spec: Spec) -> dict[str, str]:
    """An entry for `Offer.place`: what a host needs before it has a runtime, such as index and proxy settings."""
    found = {name: value for name, value in spec.envs.items() if _INSTALLERS_READ.fullmatch(name)}
    found |= targets.variables(spec)
    return {"envs": msgspec.json.encode(found).decode()} if found else {}


def start_runtimes(record: Record, hosts: Sequence[Host], variables: Sequence[Mapping[str, str]]) -> None:
    """Copies the bundle and the key to each host and boots it, unless it is booted already."""
    bundle = base64.b64encode(boot.bundle(record.site)).decode()
    command = " ".join(f'"{word}"' for word in boot.boot_command("$folder"))

    def start(rank: int) -> None:
        exported = {
            **msgspec.json.decode(record.place.get("envs", "{}")),
            **boot.host_variables(record.site, rank, hosts[0].address),
            "ACC_ADDRESS": hosts[rank].address,
            **variables[rank],
        }
        runtime = f"""
folder=${{0%/*}}
ulimit -n "$(ulimit -H -n)"
ulimit -l "$(ulimit -H -l)"
export {shlex.join(f"{name}={value}" for name, value in exported.items())}
{command}
[ -s "$folder/ended" ] ||
  {{ echo "The host's runtime ended unexpectedly."; tail -n 15 "$folder/runtime.log"; }} >"$folder/ended"
"""
        hosts[rank].run(f"""
take_turn
if alive keeper && ! alive runtime && [ ! -e "$folder/ended" ]; then
  printf %s {bundle} | base64 -d | tar -xzmf - --no-same-owner -C "$folder" || exit
  (umask 077; {write("key", record.key)}) || exit
  {write("runtime.sh", runtime)}
  detach runtime
fi""")

    at_once(start, range(len(hosts)))


def reports(hosts: Sequence[Host]) -> list[Report]:
    def ask(host: Host) -> Report:
        state, _, reason = host.run("report", timeout=15).partition("\n")
        return Report(state, reason.strip())

    return at_once(ask, hosts)


def has_key(host: Host) -> bool:
    """Or may have one, in a folder that another account has taken over."""
    script = 'if [ -s "$folder/key" ] || { [ -d "$folder" ] && [ ! -x "$folder" ]; }; then echo yes; fi'
    return bool(host.run(script, timeout=15).strip())


def read_key(host: Host) -> str:
    return host.run('cat "$folder/key" 2>/dev/null || true', timeout=15).strip()
