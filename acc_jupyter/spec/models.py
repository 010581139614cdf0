"""A spec and a config file once they have been read: frozen, and with nothing left to parse."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import CPU, Shape

LONGEST_NAME = 40
PROVIDER_SECTIONS = ("kubernetes", "gcp", "aws")


def check_name(text: str) -> str:
    """A cluster's name, in lower case."""
    name = text.strip().lower()
    if len(name) > LONGEST_NAME or not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise SpecError(
            f"{text[:60]!r} cannot name a cluster.",
            f"use at most {LONGEST_NAME} ASCII letters, digits, '-', '_' and '.', starting with a letter or digit.",
        )
    return name


class Secret:
    """Text that is shown as stars. It is no struct or dataclass, so that an encoder refuses it."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value

    def get_secret_value(self) -> str:
        return self._value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._value == other._value

    def __repr__(self) -> str:
        return "**********"


class Model(msgspec.Struct, frozen=True):
    """The loader converts and checks every value itself, to report lines."""

    def fields(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def changed(self) -> dict[str, Any]:
        """The fields that do not have their defaults."""
        defaults = type(self)()
        return {name: value for name, value in self.fields().items() if value != getattr(defaults, name)}

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


class Infra(Model, frozen=True):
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
        return cls(kind=kind, place="" if place == "*" else place)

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


class Resources(Model, frozen=True):
    """One alternative. `cpus` and `memory_gib` are the least that each host must have."""

    shape: Shape = CPU
    infra: Infra | None = None
    cpus: float | None = None
    memory_gib: float | None = None
    disk_gib: int | None = None
    instance_type: str | None = None
    image_id: str | None = None
    labels: dict[str, str] = {}
    use_spot: bool = False
    reservation: str | None = None
    runtime_version: str | None = None
    multi_host: bool | None = None
    gcp_queued_resource: bool = False
    flex_start: bool = False


class Autostop(Model, frozen=True):
    idle_s: float | None = 3600.0
    """None if it is switched off."""
    down: bool = False
    hook: str = ""


class Kubernetes(Model, frozen=True):
    namespace: str | None = None
    queue: str | None = None
    priority: str | None = None
    service_account: str | None = None
    kuberay: bool | None = None
    """False takes back what the config file says."""
    pod_config: dict[str, Any] = {}


class Gcp(Model, frozen=True):
    project: str | None = None
    service_account: str | None = None
    network: str | None = None
    subnetwork: str | None = None
    connect: str | None = None
    """`public`, `iap` or `internal`."""


class Aws(Model, frozen=True):
    profile: str | None = None
    instance_profile: str | None = None
    subnet: str | None = None


class FileMount(Model, frozen=True):
    """What to place at one path on the hosts."""

    sources: tuple[str, ...] = ()
    """Absolute local paths, or one `gs://` or `s3://` address."""
    name: str | None = None
    """A bucket to use or create, which local sources are uploaded to."""
    store: Literal["gcs", "s3"] | None = None
    mode: Literal["copy", "mount", "mount_cached"] = "copy"
    persistent: bool = True


class Config(Model, frozen=True):
    """The user's `config.yaml`."""

    version: int = 1
    infra: tuple[Infra, ...] = ()
    """Further places to consider when a spec names none."""
    kubernetes: Kubernetes = msgspec.field(default_factory=Kubernetes)
    gcp: Gcp = msgspec.field(default_factory=Gcp)
    aws: Aws = msgspec.field(default_factory=Aws)
    ssh: dict[str, tuple[str, ...]] = {}
    """Hosts by pool."""


_KEY_OF_FIELD = {"shape": "accelerators", "memory_gib": "memory", "disk_gib": "disk_size", "time_limit_s": "time_limit"}
_NOT_KEYS = {"alternatives", "ordered", "notices", "from_config"}


class Spec(Model, frozen=True):
    name: str | None = None
    alternatives: tuple[Resources, ...] = msgspec.field(default_factory=lambda: (Resources(),))
    ordered: bool = False
    """Try the alternatives in the order given, not cheapest first."""
    num_nodes: int = 1
    kubernetes: Kubernetes = msgspec.field(default_factory=Kubernetes)
    gcp: Gcp = msgspec.field(default_factory=Gcp)
    aws: Aws = msgspec.field(default_factory=Aws)
    existing: str | None = None
    simulate: bool = False
    framework: Literal["jax", "none"] = "jax"
    python: str | None = None
    workdir: Path | None = None
    file_mounts: dict[str, FileMount] = {}
    volumes: dict[str, str] = {}
    pip: tuple[str, ...] = ()
    setup: str = ""
    run: str = ""
    envs: dict[str, str] = {}
    secrets: dict[str, Secret] = {}
    autostop: Autostop = msgspec.field(default_factory=Autostop)
    time_limit_s: float | None = None
    budget: float | None = None
    recover: bool = False
    notices: tuple[str, ...] = ()
    """Sentences for the user about keys that have no effect here."""
    from_config: tuple[str, ...] = ()
    """The provider sections that hold nothing but the config file's defaults."""

    def stated(self) -> set[str]:
        """The keys that ask for something other than the default, in any alternative.

        The keys under `accelerator_args` stand for themselves, and a topology counts as `accelerators`.
        """
        fields = {name for model in (self, *self.alternatives) for name in model.changed()}
        unused = {name for name in PROVIDER_SECTIONS if not any(getattr(self, name).fields().values())}
        return {_KEY_OF_FIELD.get(name, name) for name in fields - _NOT_KEYS - unused - set(self.from_config)}

    def with_defaults(self, config: Config) -> Self:
        """This spec, with the config file's provider settings wherever it gives none."""
        update: dict[str, Any] = {}
        for name in PROVIDER_SECTIONS:
            own, default = getattr(self, name), getattr(config, name)
            if default.changed():
                update[name] = default.but(**_merge(default.changed(), own.changed()))
        from_config = tuple(sorted({*self.from_config, *(update.keys() - self.stated())}))
        return self.but(**update, from_config=from_config)

    def to_json(self) -> str:
        """For a recovery, and without the secrets."""
        return msgspec.json.encode(self.but(secrets={}, notices=()), enc_hook=os.fspath).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls, dec_hook=lambda kind, value: kind(value))


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over
