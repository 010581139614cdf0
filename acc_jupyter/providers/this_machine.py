"""Hosts as processes on this machine, for `sim` and `local`. They outlive the notebook's kernel."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import psutil

from acc_jupyter import state
from acc_jupyter.errors import InfraError, Unavailable
from acc_jupyter.hardware import Shape
from acc_jupyter.providers import boot, bytecode, targets
from acc_jupyter.providers.base import Condition, Offer, Provider
from acc_jupyter.records import Record
from acc_jupyter.remote import processes
from acc_jupyter.remote.files import removal
from acc_jupyter.remote.host import LOOPBACK
from acc_jupyter.spec import Spec
from acc_jupyter.units import format_bytes

_HOST_BYTES = {"jax": 550 << 20, "none": 350 << 20}
_ELSEWHERE_S = 300
"""A lease is renewed every second, and two machines' clocks may differ."""
_DEVICE_BYTES = 4 << 20
_NOT_INHERITED = ("RAY_", "JPY_", "ACC_ROLE", "ACC_ADDRESS", "VIRTUAL_ENV")
_ABOUT_REAL_DEVICES = ("TPU_", "MEGASCALE_", "JAX_PLATFORM", "XLA_FLAGS", "CUDA_VISIBLE_DEVICES", "NEURON_")


def memory_needed(shape: Shape, num_nodes: int, framework: str) -> int:
    return shape.hosts * num_nodes * (_HOST_BYTES[framework] + shape.devices_per_host * _DEVICE_BYTES)


def memory_available() -> int:
    """A container's limit counts too, which the system's own figure ignores."""
    limits = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    stated = [text for limit in limits if limit.exists() and (text := limit.read_text().strip()).isdigit()]
    return min(psutil.virtual_memory().available, *map(int, stated), sys.maxsize)


def rehearsal_misfit(shape: Shape, spec: Spec) -> str:
    needed, available = memory_needed(shape, spec.num_nodes, spec.framework), memory_available()
    if needed <= available:
        return ""
    hosts = shape.hosts * spec.num_nodes
    return (
        f"simulating {hosts} hosts needs about {format_bytes(needed)} of memory, and {format_bytes(available)} "
        f"is available, which is enough for {available * hosts // needed}"
    )


def files_misfit(spec: Spec) -> str:
    if sys.platform == "linux":
        return ""
    if outside := targets.outside(spec):
        return f"{outside[0]} would be written on this machine, and only Linux can hide it. Make the path relative"
    mounted = any(entry.mode != "copy" for entry in spec.file_mounts.values())
    return "a bucket is mounted only on Linux. One that is only read can use `mode: COPY`" * mounted


class ThisMachine(Provider):
    one_machine = True

    def owner(self) -> str:
        return state.owner()

    def _folder(self, record: Record) -> Path:
        return state.folder("hosts") / record.id

    def _variables(self, record: Record) -> dict[str, str]:
        dropped = _NOT_INHERITED + (_ABOUT_REAL_DEVICES if record.site.simulate else ())
        return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}

    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        for rank in range(record.site.hosts):
            if processes.find(f"{record.id}/{rank}"):
                continue
            folder = self._folder(record) / str(rank)
            contents = boot.files(record.site) | {
                "key": record.key.encode(),
                "machine": socket.gethostname().encode(),
                "record.json": msgspec.json.encode(record),
            }
            for name, content in (contents | bytecode.beside(contents)).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            remote = folder / "code" / "acc_jupyter" / "remote"
            lease = [
                "sh",
                str(remote / "lease.sh"),
                str(folder),
                str(boot.BOOT_SECONDS),
                *boot.boot_command(str(folder)),
            ]
            sweep = [sys.executable, "-P", str(folder / "code" / "run.py"), "sweep", str(folder)]
            with (folder / "log").open("ab") as log:
                # In the background of a shell that exits, so that it is nobody's child and no signal reaches it.
                subprocess.run(
                    [
                        "sh",
                        "-c",
                        f"({shlex.join(lease)}; exec {shlex.join(sweep)}) &",
                        processes.tag(f"{record.id}/{rank}"),
                    ],
                    env=self._variables(record)
                    | boot.host_variables(record.site, rank, LOOPBACK)
                    | targets.variables(spec)
                    | {"ACC_PYTHON": sys.executable},
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    check=True,
                )

    def _runs_here(self, record: Record) -> bool:
        """Raises if it runs on another machine that shares this state folder."""
        if processes.find(record.id):
            return True
        head = self._folder(record) / "0"
        with contextlib.suppress(FileNotFoundError):
            machine = (head / "machine").read_text()
            if machine != socket.gethostname() and time.time() - (head / "lease").stat().st_mtime < _ELSEWHERE_S:
                raise InfraError(
                    f"{record.name} runs on {machine}, which shares this state folder.", "use it from there."
                )
        return False

    def inspect(self, record: Record) -> Condition:
        alive = self._runs_here(record)
        for rank in range(record.site.hosts):
            if (ended := self._folder(record) / str(rank) / "ended").exists():
                reason = ended.read_text().strip()
                return (
                    Condition("gone", reason)
                    if rank == 0 or not alive
                    else Condition("failed", f"Rank {rank}: {reason}")
                )
        if not alive:
            reason = "Its processes are gone, as after a restart of this machine."
            return Condition(
                "gone", reason, Unavailable(reason, "launch again.") if self._folder(record).exists() else None
            )
        for rank in range(record.site.hosts):
            folder = self._folder(record) / str(rank)
            with contextlib.suppress(FileNotFoundError):  # it has not been started yet
                # Only a host whose lease is overdue is worth a look at every process. Its log is as old as its start.
                last_sign = folder / "lease" if (folder / "lease").exists() else folder / "log"
                overdue = time.time() - last_sign.stat().st_mtime > 2
                if overdue and not processes.find(f"{record.id}/{rank}"):
                    return Condition("failed", f"Rank {rank}: all its processes are gone.")
        return Condition("running")

    def connect(self, record: Record) -> socket.socket:
        return socket.create_connection((LOOPBACK, record.site.port), timeout=10)

    def _records(self) -> list[Record]:
        found = []
        for path in state.folder("hosts").glob("*/0/record.json"):
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # it is just being made, or swept away
                found.append(msgspec.json.decode(path.read_bytes(), type=Record))
        return found

    def clusters(self, place: str, owner: str) -> list[Record]:
        kind = type(self).__name__.lower()
        return [record for record in self._records() if (record.kind, record.owner) == (kind, owner)]

    def release(self, record: Record) -> None:
        self._runs_here(record)
        with contextlib.suppress(OSError):  # or halfway through, a watcher would take it for a preemption
            (self._folder(record) / "0" / "ended").touch()
        if survivors := processes.end(record.id):
            raise InfraError(
                f"Processes {', '.join(str(process.pid) for process in survivors)} of {record.name} cannot be ended.",
                "try again when whatever device or disk they wait for has answered.",
            )
        for folder in (record.site.ray_folder, self._folder(record)):
            removal.remove(folder)
