"""The notebook's part in `file_mounts`."""

from acc_jupyter.errors import SpecError
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.records import Record
from acc_jupyter.session import Cargo
from acc_jupyter.spec import Spec


def check(spec: Spec) -> None:
    """Raises what can be known before any hardware is paid for."""
    if spec.file_mounts:
        raise SpecError("`file_mounts` cannot be honoured.", "remove it; `workdir` and %acc_upload place files.")


def shipment(spec: Spec, record: Record) -> tuple[tuple[Mount, ...], list[Cargo]]:
    """What the hosts are to place, and the local files that go ahead of that."""
    return (), []
