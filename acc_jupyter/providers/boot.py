"""The one boot path: what a provider puts on each host, and what it runs there.

1. Run `LEASE` as the host's watchdog, and follow it with the step that gives the hardware back.
2. Unpack `bundle(site)` into a private folder, and write the record's key to `key` there.
3. Run `boot_command(folder)` with `host_variables(...)`, as the lease's command or beside it.

When the lease returns, `ended` in the folder says why. If `keep-disk` is there too, the user wants the host
stopped rather than released, where that can be done. On a machine that outlives the cluster, the last step is
`sh FOLDER/sweep.sh`, which the supervisor writes: it ends this host's processes and empties the folder but for `ended`.
"""

import functools
import io
import sys
import tarfile
from pathlib import Path

import msgspec

from acc_jupyter.protocol.site import MARKER, Site

_PACKAGE = Path(__file__).parent.parent
_SHIPPED = ("errors.py", "units.py", "hardware", "protocol", "remote")
RUNTIME_PACKAGES = (
    "ray", "grpcio", "msgspec", "uvloop", "psutil", "packaging", "pip", "nvidia-ml-py",
    "ipython", "ipykernel", "comm", "cloudpickle", "numpy", "matplotlib-inline", "ipywidgets",
)  # fmt: skip

LEASE = (_PACKAGE / "remote" / "lease.sh").read_text()
BOOT_SECONDS = 20 * 60
"""How long a host may take to reach its hub before its lease ends it."""


@functools.cache
def _common_files() -> dict[str, bytes]:
    from importlib.metadata import version

    sources = [path for name in _SHIPPED for path in (_PACKAGE / name, *(_PACKAGE / name).rglob("*"))]
    return {
        **{
            f"code/acc_jupyter/{path.relative_to(_PACKAGE).as_posix()}": path.read_bytes()
            for path in sources
            if path.suffix in (".py", ".sh")
        },
        "code/acc_jupyter/__init__.py": b"",
        "code/run.py": (_PACKAGE / "remote" / "run.py").read_bytes(),
        "python-version": f"{sys.version_info.major}.{sys.version_info.minor}\n".encode(),
        "requirements.txt": "".join(f"{name}=={version(name)}\n" for name in RUNTIME_PACKAGES).encode(),
    }


def files(site: Site) -> dict[str, bytes]:
    """A host's folder, by relative path. It holds no secret."""
    return {**_common_files(), "site.json": msgspec.json.encode(site)}


def bundle(site: Site) -> bytes:
    """`files(site)` as a gzipped tar archive."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files(site).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def boot_command(folder: str) -> list[str]:
    return ["sh", f"{folder}/code/acc_jupyter/remote/boot.sh", folder]


def host_variables(site: Site, rank: int, head: str) -> dict[str, str]:
    """Rank 0 is the head, and a slice's hosts have consecutive ranks, in the order of their TPU worker ids.

    `head` is the address or name at which the others reach the head. A provider may add `ACC_ADDRESS`,
    a host's own address, which is otherwise the one that routes to the head, `ACC_HUB_ADDRESS`, where even a lone
    host's hub must listen, and `ACC_RAY_HEAD`, the `host:port` of a Ray head to join in place of starting one.
    """
    return {MARKER: f"{site.id}/{rank}", "ACC_RANK": str(rank), "ACC_HEAD": head}
