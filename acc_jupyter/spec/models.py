"""A spec and a config file once they have been read: frozen, and with nothing left to parse."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, SecretStr

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import CPU, Shape

LONGEST_NAME = 40
PROVIDER_SECTIONS = ("kubernetes", "gcp", "aws")

_ShapeField = Annotated[
    Shape, PlainValidator(lambda value: msgspec.convert(value, Shape)), PlainSerializer(msgspec.structs.asdict)
]


def check_name(text: str) -> str:
    """A cluster's name, in lower case."""
    name = text.strip().lower()
    if len(name) > LONGEST_NAME or not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise SpecError(
            f"{text[:60]!r} cannot name a cluster.",
            f"use at most {LONGEST_NAME} ASCII letters, digits, '-', '_' and '.', starting with a letter or digit.",
        )
    return name


class Model(BaseModel):
    # The loader converts and checks every value itself, to report lines, and calls `model_construct`.
    # Deferring the validators spares every `acc` command the time to build them.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    def _changed(self) -> set[str]:
        fields = type(self).model_fields
        return {name for name, value in self if value != fields[name].get_default(call_default_factory=True)}


class Infra(Model):
    """Where hardware comes from: a provider, and optionally a place that only it understands."""

    kind: str
    place: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, place = (part.strip() for part in text.partition("/"))
        kind = "k8s" if kind.lower() == "kubernetes" else kind.lower()
        if not re.fullmatch(r"[a-z]([a-z0-9_.-]*[a-z0-9])?", kind):
            raise SpecError(
                f"{text[:60]!r} is not an infra.",
                "write sim, local, k8s[/context], gcp[/region[/zone]], aws[/region[/zone]] or ssh/HOST.",
            )
        if kind in ("gcp", "aws"):
            place = _cloud_place(place)
        return cls.model_construct(kind=kind, place="" if place == "*" else place)

    def __str__(self) -> str:
        return f"{self.kind}/{self.place}" if self.place else self.kind


def _cloud_place(place: str) -> str:
    """`region` or `region/zone`, without SkyPilot's wildcards. A zone alone implies its region."""
    parts = [part for part in map(str.strip, place.lower().split("/")) if part not in ("", "*")]
    if len(parts) > 2:
        raise SpecError(f"{place[:60]!r} is more than a region and a zone.", "write it as gcp/us-east5/us-east5-b.")
    if len(parts) == 1 and (zone := re.fullmatch(r"(.*[0-9])-?[a-z]", parts[0])):
        parts.insert(0, zone[1])
    return "/".join(parts)


class Resources(Model):
    """One alternative. `cpus` and `memory_gib` are the least that each host must have."""

    shape: _ShapeField = CPU
    infra: Infra | None = None
    cpus: float | None = None
    memory_gib: float | None = None
    disk_gib: int | None = None
    instance_type: str | None = None
    image_id: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    use_spot: bool = False
    reservation: str | None = None
    runtime_version: str | None = None
    multi_host: bool | None = None
    gcp_queued_resource: bool = False
    flex_start: bool = False


class Autostop(Model):
    idle_s: float | None = 3600.0
    """None if it is switched off."""
    down: bool = False
    hook: str = ""


class Kubernetes(Model):
    namespace: str | None = None
    queue: str | None = None
    priority: str | None = None
    service_account: str | None = None
    kuberay: bool = False
    pod_config: dict[str, Any] = Field(default_factory=dict)


class Gcp(Model):
    project: str | None = None
    service_account: str | None = None
    network: str | None = None
    subnetwork: str | None = None
    connect: str | None = None
    """`public`, `iap` or `internal`."""


class Aws(Model):
    profile: str | None = None
    instance_profile: str | None = None
    subnet: str | None = None


class FileMount(Model):
    """What to place at one path on the hosts."""

    sources: tuple[str, ...] = ()
    """Absolute local paths, or one `gs://` or `s3://` address."""
    name: str | None = None
    """A bucket to use or create, which local sources are uploaded to."""
    store: Literal["gcs", "s3"] | None = None
    mode: Literal["copy", "mount", "mount_cached"] = "copy"
    persistent: bool = True


class Config(Model):
    """The user's `config.yaml`."""

    version: int = 1
    infra: tuple[Infra, ...] = ()
    """Further places to consider when a spec names none."""
    kubernetes: Kubernetes = Field(default_factory=Kubernetes.model_construct)
    gcp: Gcp = Field(default_factory=Gcp.model_construct)
    aws: Aws = Field(default_factory=Aws.model_construct)
    ssh: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Hosts by pool."""


_KEY_OF_FIELD = {"shape": "accelerators", "memory_gib": "memory", "disk_gib": "disk_size", "time_limit_s": "time_limit"}
_NOT_KEYS = {"alternatives", "ordered", "notices", "from_config"}


class Spec(Model):
    name: str | None = None
    alternatives: tuple[Resources, ...] = Field(default_factory=lambda: (Resources.model_construct(),), min_length=1)
    ordered: bool = False
    """Try the alternatives in the order given, not cheapest first."""
    num_nodes: int = 1
    kubernetes: Kubernetes = Field(default_factory=Kubernetes.model_construct)
    gcp: Gcp = Field(default_factory=Gcp.model_construct)
    aws: Aws = Field(default_factory=Aws.model_construct)
    existing: str | None = None
    simulate: bool = False
    framework: Literal["jax", "none"] = "jax"
    python: str | None = None
    workdir: Path | None = None
    file_mounts: dict[str, FileMount] = Field(default_factory=dict)
    volumes: dict[str, str] = Field(default_factory=dict)
    pip: tuple[str, ...] = ()
    setup: str = ""
    run: str = ""
    envs: dict[str, str] = Field(default_factory=dict)
    secrets: dict[str, SecretStr] = Field(default_factory=dict)
    autostop: Autostop = Field(default_factory=Autostop.model_construct)
    time_limit_s: float | None = None
    budget: float | None = None
    recover: bool = False
    notices: tuple[str, ...] = ()
    """Sentences for the user about keys that have no effect here."""
    from_config: tuple[str, ...] = Field(default=(), repr=False)
    """The provider sections that hold nothing but the config file's defaults."""

    def stated(self) -> set[str]:
        """The keys that ask for something other than the default, in any alternative.

        The keys under `accelerator_args` stand for themselves, and a topology counts as `accelerators`.
        """
        fields = self._changed().union(*(resources._changed() for resources in self.alternatives))
        return {_KEY_OF_FIELD.get(name, name) for name in fields - _NOT_KEYS - set(self.from_config)}

    def with_defaults(self, config: Config) -> Self:
        """This spec, with the config file's provider settings wherever it gives none."""
        update: dict[str, Any] = {}
        for name in PROVIDER_SECTIONS:
            own, default = getattr(self, name), getattr(config, name)
            if default._changed():
                given = {field: getattr(own, field) for field in own.model_fields_set}
                update[name] = default.model_copy(update=_merge(dict(default), given))
        from_config = tuple(sorted({*self.from_config, *(update.keys() - self.stated())}))
        return self.model_copy(update={**update, "from_config": from_config})


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over
