"""What is asked of Cloud TPU for a cluster, and what its hosts run."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from acc_jupyter.hardware import resolve, tpu
from acc_jupyter.providers.gcp import access
from acc_jupyter.providers.gcp.api import Api, endpoint
from acc_jupyter.providers.machines import cloud, labels
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec

RECORD_KEY = "acc-record"
QUEUE_SECONDS = 24 * 3600
CANNOT_END_ITSELF = "acc-cannot-end-itself"
_SELF = Path(__file__).with_name("self.sh").read_text()
_TYPE_OF_FAMILY = {"v5e": "V5LITE_POD"}


def is_queued(record: Record) -> bool:
    return "queued" in record.place


def is_stoppable(record: Record) -> bool:
    return record.site.hosts == 1 and not record.place.keys() & {"queued", "spot", "existing"}


def node_names(record: Record) -> list[str]:
    name, slices = labels.resource_name(record), record.site.num_nodes
    if "existing" in record.place:
        return [record.place["existing"]]
    return [name] if slices == 1 else [f"{name}-{index}" for index in range(slices)]


def node(api: Api, record: Record, spec: Spec, resources: Resources) -> dict[str, Any]:
    shape, zone = resources.shape, record.place["zone"]
    if shape == resolve(shape.name):
        hardware: dict[str, Any] = {"accelerator_type": tpu.cloud_type(shape)}
    else:
        kind = _TYPE_OF_FAMILY.get(shape.family, shape.family.upper())
        hardware = {"accelerator_config": {"type_": kind, "topology": shape.topology}}
    return {
        **hardware,
        "runtime_version": resources.runtime_version or tpu.GENERATIONS[shape.family].runtime_version,
        "labels": {**resources.labels, **labels.labels(record)},
        "tags": ["acc-jupyter"],
        "metadata": {
            "startup-script": "#!/bin/sh\n" + cloud.startup_script(record, _about_itself(api, record) + "give_back"),
            "ssh-keys": access.metadata_key(),
            RECORD_KEY: labels.publish(record),
        },
        "network_config": {
            "network": spec.gcp.network,
            "subnetwork": spec.gcp.subnetwork,
            "enable_external_ips": spec.gcp.connect in (None, "public"),
        },
        "service_account": {"email": spec.gcp.service_account} if spec.gcp.service_account else None,
        # A queued resource has its own field for spot.
        "scheduling_config": {
            "spot": resources.use_spot and not is_queued(record),
            "reserved": bool(resources.reservation),
        },
        "data_disks": [
            {
                "source_disk": disk if "/" in disk else f"projects/{api.project}/zones/{zone}/disks/{disk}",
                "mode": "READ_WRITE" if record.site.hosts == 1 else "READ_ONLY",
            }
            for disk in spec.volumes.values()
        ],
    }


def queued_resource(api: Api, record: Record, spec: Spec, resources: Resources) -> dict[str, Any]:
    name, zone, slices = labels.resource_name(record), record.place["zone"], record.site.num_nodes
    naming = {"node_id": name} if slices == 1 else {"multislice_params": {"node_count": slices, "node_id_prefix": name}}
    reservation = resources.reservation
    if reservation and "/" not in reservation:
        reservation = api.path(zone, "reservations", reservation)
    return {
        "tpu": {"node_spec": [{"parent": api.path(zone), "node": node(api, record, spec, resources), **naming}]},
        "queueing_policy": {"valid_until_duration": {"seconds": QUEUE_SECONDS}},
        "reservation_name": reservation,
        **({"spot": {}} if resources.use_spot else {}),
    }


def trial(api: Api, record: Record) -> str:
    """Fails unless the host could end itself."""
    checks = "may DELETE '' && may POST :stop" if is_stoppable(record) else "may DELETE ''"
    return f'{_about_itself(api, record)}\n{checks} || {{ echo "{CANNOT_END_ITSELF} $status" >&2; exit 1; }}'


def preparation(api: Api, record: Record) -> str:
    """Makes the trial, and mounts the host's data disks."""
    lines = [trial(api, record)]
    options = "defaults" if record.site.hosts == 1 else "ro,noload"
    for number, path in enumerate(msgspec.json.decode(record.place.get("mounts", "[]")), start=1):
        where = f'"$HOME"{shlex.quote(path[1:])}' if path.startswith("~") else shlex.quote(path)
        lines.append(f"""
mountpoint -q {where} || {{
  sudo -n mkdir -p {where} && sudo -n mount -o {options} /dev/disk/by-id/google-persistent-disk-{number} {where}
}} || {{ echo "A data disk must already hold a file system, for it is never formatted." >&2; exit 1; }}
[ -w {where} ] || [ {options} != defaults ] || sudo -n chmod a+w {where}""")
    return "\n".join(lines)


def _about_itself(api: Api, record: Record) -> str:
    kind = "queuedResources" if is_queued(record) else "nodes"
    variables = {
        "api": f"https://{endpoint('tpu')}/v2",
        "resource": api.path(record.place["zone"], kind, labels.resource_name(record)),
        # Deleting only the node would leave a queued resource that still uses quota.
        "delete_options": "?force=true" if is_queued(record) else "",
        "stoppable": "yes" if is_stoppable(record) else "",
    }
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()) + _SELF
