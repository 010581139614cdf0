"""A cluster on machines that outlive it. It needs no root, and keeps everything in one folder of each host."""

import shlex
from collections.abc import Sequence

from acc_jupyter.errors import LaunchError, Unavailable
from acc_jupyter.providers.base import Condition
from acc_jupyter.providers.machines import labels, scripts
from acc_jupyter.providers.machines.calls import at_once
from acc_jupyter.providers.machines.openssh import Login
from acc_jupyter.providers.machines.scripts import Host
from acc_jupyter.records import Record

# Hosts often share a home folder.
_ROOT = '"$HOME/.acc_jupyter/$(uname -n)"'


def host(record: Record, login: Login, address: str) -> Host:
    return Host(login, address, f"{_ROOT}/{shlex.quote(record.id)}")


def claim(record: Record, hosts: Sequence[Host], devices: Sequence[Sequence[str]]) -> None:
    """Takes the name and each host's devices, and arms the leases."""
    name = labels.resource_name(record)

    def claim_one(rank: int) -> str:
        return hosts[rank].run(f"""
take_turn
alive keeper && exit
claimed {name} && echo name && exit
for device in {shlex.join(devices[rank])}; do claimed "$device" && echo device && exit; done
mkdir -p "$folder" && chmod 700 "$folder" || exit
{scripts.write("record.json", labels.publish(record))}
{scripts.arm("sweep", [name, *devices[rank]])}""")

    for taken, refusal in zip(hosts, at_once(claim_one, range(len(hosts))), strict=True):
        if refusal.strip() == "name":
            raise labels.name_taken(record)
        if refusal:
            raise Unavailable(
                f"Another cluster holds the devices of {taken.login.destination}.",
                "see who with %acc_avail --nodes, or wait for them with --retry-until-up.",
            )


def condition(hosts: Sequence[Host]) -> Condition:
    found = scripts.reports(hosts)
    if all(report.leased for report in found):
        return Condition("running")
    if all(report.state == "absent" for report in found):
        return Condition("gone")
    lost = next(each for each, report in zip(hosts, found, strict=True) if not report.leased)
    reason = next((report.reason for report in found if report.reason), "") or (
        f"{lost.login.destination} no longer runs the cluster: it has restarted, or it ends a user's processes at "
        "logout (which `loginctl enable-linger` prevents)."
    )
    error = LaunchError(reason, "put that right, and launch again.")
    return Condition("failed" if any(report.leased for report in found) else "gone", reason, error)


def records(login: Login, owner: str) -> list[Record]:
    """The owner's clusters that use this host."""
    listing = login.run(f"""
for folder in {_ROOT}/*; do
  [ -s "$folder/record.json" ] && printf '%s %s\\n' "$(cat "$folder/key" 2>/dev/null)" "$(cat "$folder/record.json")"
done; true""")
    found = []
    for line in listing.splitlines():
        key, _, published = line.partition(" ")
        if record := labels.recover(published, owner):
            record.key = key
            found.append(record)
    return found


def release(hosts: Sequence[Host]) -> None:
    script = """
take_turn
[ -d "$folder" ] || exit 0
if alive keeper; then kill -s KILL -- "-$pid"; fi
echo "It was released." >"$folder/ended"
sweep 9<&- || exit
rm -rf "$folder" || exit
rmdir "${folder%/*}" "${folder%/*/*}" 2>/dev/null || true"""
    at_once(lambda each: each.run(script, timeout=180), hosts)
