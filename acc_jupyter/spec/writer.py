"""A spec back in the spec language, so that overrides apply to it as they do to a file."""

from typing import Any

from acc_jupyter.hardware import gpu
from acc_jupyter.spec.models import PROVIDER_SECTIONS, Resources, Spec

_AS_THEY_ARE = (
    *("name", "num_nodes", "existing", "framework", "python", "workdir", "volumes", "pip", "setup", "run"),
    *("envs", "secrets", "budget", "recover"),
)


def as_mapping(spec: Spec) -> dict[str, Any]:
    mapping = {key: getattr(spec, key) for key in _AS_THEY_ARE}
    mapping |= {name: getattr(spec, name).changed() for name in PROVIDER_SECTIONS}
    return mapping | {
        "ordered" if spec.ordered else "any_of": [_alternative(resources) for resources in spec.alternatives],
        # What `infra: sim` only implied must not follow the spec to real hardware.
        "simulate": spec.simulate and not all_on_sim(spec.alternatives),
        "file_mounts": {
            target: {"source" if field == "sources" else field: value for field, value in mount.fields().items()}
            for target, mount in spec.file_mounts.items()
        },
        "autostop": {
            "idle_minutes": _duration(spec.autostop.idle_s),
            "down": spec.autostop.down,
            "hook": spec.autostop.hook,
        },
        "time_limit": _duration(spec.time_limit_s),
    }


def all_on_sim(alternatives: tuple[Resources, ...]) -> bool:
    return all(resources.infra and resources.infra.kind == "sim" for resources in alternatives)


def _alternative(resources: Resources) -> dict[str, Any]:
    values = resources.fields()
    shape = values.pop("shape")
    arguments = {key: values.pop(key) for key in ("runtime_version", "multi_host", "gcp_queued_resource")}
    if shape.topology == "2x4" and shape.hosts > 1:
        arguments["multi_host"] = True
    values["memory"], values["disk_size"] = values.pop("memory_gib"), values.pop("disk_gib")
    accelerators = f"{gpu.VOUCHED}{shape.label}" if shape.kind == "gpu" else shape.label
    return values | {"accelerators": accelerators, "topology": shape.topology, "accelerator_args": arguments}


def _duration(seconds: float | None) -> str | bool:
    return False if seconds is None else f"{seconds:f}s"
