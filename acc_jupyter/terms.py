"""What a spec asks of one cluster's hosts: their software and their limits."""

from acc_jupyter import planner
from acc_jupyter.display import screen
from acc_jupyter.errors import SpecError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.protocol.site import Past, Site
from acc_jupyter.records import Record
from acc_jupyter.spec import Spec

_AFTER_JOBS_S = 60
"""`autostop: 0` ends a cluster with its job. This is its idle time if the job is never submitted."""


def workload(spec: Spec, site: Site, mounts: tuple[Mount, ...]) -> m.Workload:
    from importlib.metadata import version

    framework = spec.framework
    if site.shape.name == "Inferentia" and not site.simulate and framework == "jax":
        framework = "none"
        screen.notice("Inferentia (Inf1) has no JAX, so this cluster runs jobs and plain Python.")
    return m.Workload(
        framework=framework,
        python=spec.python,
        jax_version=version("jax"),
        pip=spec.pip,
        setup=spec.setup,
        envs=spec.envs,
        secret_names=tuple(spec.secrets),
        mounts=mounts,
    )


def budget_s(spec: Spec, price: float | None, past: Past) -> float | None:
    """The running time, with that of earlier clusters, at which the budget is spent."""
    if spec.budget is not None and price is None:
        raise SpecError("The cluster's price is not known, so `budget` could not be enforced.", "use `time_limit`.")
    return past.used_s + (spec.budget - past.spent) / price * 3600 if spec.budget is not None and price else None


def limits(spec: Spec, record: Record) -> m.Limits:
    return m.Limits(
        idle_s=_AFTER_JOBS_S if spec.autostop.idle_s == 0 else spec.autostop.idle_s,
        keep_disk=not spec.autostop.down and planner.provider_of(record).can_stop(record),
        hook=spec.autostop.hook,
        time_s=spec.time_limit_s,
        budget_s=budget_s(spec, record.price, record.site.past),
    )
