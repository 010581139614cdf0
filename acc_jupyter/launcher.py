"""Takes a spec to a cluster that is ready, or to nothing at all."""

import contextlib
import hashlib
import importlib
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from acc_jupyter import differences, lifecycle, mounts, planner, state, terms
from acc_jupyter.cluster import Cluster
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, LaunchError, NoCluster, QuotaExceeded, SpecError, Unavailable
from acc_jupyter.link.index import Index
from acc_jupyter.protocol.recipes import Blueprint
from acc_jupyter.protocol.site import Past, Site
from acc_jupyter.providers.base import Offer
from acc_jupyter.records import Record
from acc_jupyter.remote.host import free_port
from acc_jupyter.spec import Infra, Spec

_RETRY_S = 30
_NO_PAST = Past()


def default_name() -> str:
    """From the notebook's path, so that a rerun finds the same cluster."""
    shell = screen.notebook_shell()
    notebook = (shell and shell.user_ns.get("__vsc_ipynb_file__")) or os.environ.get("JPY_SESSION_NAME")
    script = None if shell else getattr(sys.modules["__main__"], "__file__", None)
    path = Path(notebook or (script if script and script.endswith(".py") else Path.cwd())).absolute()
    stem = re.sub(r"[^a-z0-9]+", "-", path.stem.lower()).strip("-")[:24].strip("-") or "notebook"
    return f"{stem}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:6]}"


class Launch:
    def __init__(
        self, spec: Spec, name: str, stages: Stages, timeout: float | None, retry_until_up: bool, past: Past = _NO_PAST
    ) -> None:
        """With a `past`, it is part of a recovery."""
        self._past = past
        self._spec, self._name, self.stages, self._retry = spec, name, stages, retry_until_up
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._booted = False
        self._offer: Offer | None = None
        self._refused: list[tuple[Offer, Unavailable]] = []
        self.created: Record | None = None
        """What this launch made, and so must release if it fails."""
        mounts.check(spec)
        if spec.recover and spec.existing:
            raise SpecError("What `existing` names is not ours to reserve again.", "remove `recover`.")
        self.cluster: Cluster | None = None

    def _places(self) -> list[Infra]:
        return list({str(infra): infra for _, infra in planner.places(self._spec)}.values())

    def _recover_in(self) -> list[str]:
        return [str(infra) for infra in self._places()] if self._spec.recover else []

    def _stray(self) -> Record | None:
        if record := next((stray for stray in lifecycle.strays(self._places())[0] if stray.name == self._name), None):
            state.add(record)
        return record

    def _existing(self) -> Record | None:
        if (record := state.load(self._name) or self._stray()) is None:
            return None
        provider = planner.provider_of(record)
        found = provider.inspect(record)
        if found.state in ("gone", "failed"):
            lifecycle.release(record)
            if record.creating:
                return None
            screen.notice(f"The earlier {record.name} had ended, and its variables with it. {found.detail}".strip())
            return self._existing() if lifecycle.successors(record)[0] else None
        if other := differences.between(record, self._spec):
            raise SpecError(
                f"{record.name} exists with other hardware: {'; '.join(other)}.",
                f"%acc_down {record.name} first, or launch under another name.",
            )
        if found.state == "stopped":
            self.stages.begin("Starting the hosts")
            provider.start(record)
        elif record.creating:  # by a process that died, since this one has the lock
            self._finish_creating(record)
        return record

    def _finish_creating(self, record: Record) -> None:
        self.created, record.creating = record, False
        resources = differences.nearest(record, self._spec).but(shape=record.site.shape)
        offer = Offer(record.infra, resources, "unknown", price=record.price, place=record.place)
        planner.provider_of(record).create(record, self._spec, offer)
        state.update(record)

    def _create(self, offer: Offer) -> Record:
        spec, kind = self._spec, offer.infra.partition("/")[0]
        provider = planner.provider(kind)
        site = Site(
            id=secrets.token_hex(6),
            name=self._name,
            shape=offer.shape,
            num_nodes=spec.num_nodes,
            simulate=spec.simulate or kind == "sim",
            port=free_port(),
            one_machine=provider.one_machine,
            idle_s=spec.autostop.idle_s,
            time_limit_s=min(
                filter(None, [spec.time_limit_s, terms.budget_s(spec, offer.price, self._past)]), default=None
            ),
            past=self._past,
            infra=offer.infra,
            owner=provider.owner(),
        )
        record = Record(
            site=site,
            owner=site.owner,
            infra=offer.infra,
            place=dict(offer.place),
            created=time.time(),
            price=offer.price,
            key=secrets.token_hex(32),
            hardware=differences.asked_of_hardware(spec, offer.resources),
            recover_in=self._recover_in() or None,  # a rerun may yet switch it on
        )
        self.created = record
        if not state.add(msgspec.structs.replace(record, creating=True)):
            self.created = None
            raise LaunchError(
                f"Another launch has just taken the name {self._name}.", "run this again to attach to it."
            )
        if self.cluster:  # it was handed out by a launch that did not wait
            self.cluster.move_to(record)
            self.cluster.refuse_if_released()
        self.stages.begin(
            f"Reserving {offer.shape.label} on {offer.infra}", f"${offer.price:,.2f}/h" if offer.price else ""
        )
        provider.create(record, spec, offer)
        state.update(record)
        return record

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.created and self.cluster:
                self.cluster.disconnect("failed to launch")
            self.undo(error)
            raise

    def undo(self, reason: BaseException) -> None:
        """Release what was created. A second interrupt does not leave it half done."""
        if (record := self.created) is None:
            return
        failures: list[Exception] = []

        def release() -> None:
            try:
                lifecycle.release(record)
                state.forget_ending(record.name)
            except Exception as error:
                failures.append(error)

        (thread := threading.Thread(target=release)).start()
        thread.join()
        self.created = None
        if failures:
            raise LaunchError(
                f"The launch failed ({getattr(reason, 'cause', repr(reason))}), "
                f"and so did its clean-up: {getattr(failures[0], 'cause', failures[0])}",
                f"%acc_down {record.name}, which is still on record.",
            ) from None

    def _obstacle(self, offer: Offer) -> str:
        if offer.supply not in planner.WORTH_TRYING:
            return offer.detail or offer.supply
        for other, error in self._refused:
            if (other.infra, other.resources, other.place) == (offer.infra, offer.resources, offer.place):
                return error.cause
            covers = error.covers if isinstance(error, QuotaExceeded) else ""
            if other.resources == offer.resources and covers and offer.infra.startswith(covers):
                return f"skipped, under the same quota. {error.cause}"
        return ""

    def _await_hosts(self, record: Record) -> None:
        lifecycle.wait_until_running(record, self.stages, self._deadline)
        self._booted = True

    def _pass_over(self, offer: Offer, error: Unavailable) -> None:
        self.undo(error)
        self._refused.append((offer, error))

    def _try_offers(self, wait: bool) -> Record:
        attempts: list[tuple[Offer, str]] = []
        self.stages.begin("Looking for hardware")
        for offer in planner.options(self._spec):
            if obstacle := self._obstacle(offer):
                attempts.append((offer, obstacle))
                continue
            try:
                with state.launch_lock(self._name):
                    if state.load(self._name) and (record := self._existing()):
                        return record
                    self._offer, record = offer, self._create(offer)
                if wait:
                    self._await_hosts(record)
            except Unavailable as error:
                self._pass_over(offer, error)
                attempts.append((offer, error.cause))
                if self._deadline and time.monotonic() > self._deadline:
                    break
                continue
            for notice in planner.notices(self._spec, offer):
                screen.notice(notice)
            return record
        self._refused.clear()
        refusal = planner.nothing_fits(self._spec, attempts)
        hopeless = all(offer.supply == "none" for offer, _ in attempts)
        raise SpecError(refusal.cause, refusal.next_step) if hopeless and self._retry else refusal

    def reserve(self, *, wait: bool) -> Record:
        """The cluster of this name, or a new one."""
        with state.launch_lock(self._name):
            record = self._existing()
        if record is None and self._spec.workdir:
            Index(self._spec.workdir, state.home(), lambda _: None).check()
        while record is None:
            try:
                record = self._try_offers(wait)
            except Unavailable as error:
                if not self._retry or (self._deadline and time.monotonic() + _RETRY_S > self._deadline):
                    raise
                self.stages.begin("Waiting to try again", " ".join(error.cause.split()))
                self.stages.pause(_RETRY_S)
        return record

    def set_up(self, cluster: Cluster, *, ray: bool) -> None:
        self.cluster = cluster
        if ray:  # importing it takes as long as the hosts take to boot
            threading.Thread(target=importlib.import_module, args=("ray.util.client.worker",), daemon=True).start()
        if not (cluster.connected or self._booted):
            try:
                self._await_hosts(cluster.record)
            except Unavailable as error:
                if not (self.created and self._offer):
                    raise
                self._pass_over(self._offer, error)
                cluster.move_to(self.reserve(wait=True))
        spec, record = self._spec, cluster.record
        cluster.keep_in_step(spec.workdir)
        if self.created:
            cluster.note_places(self._recover_in())
        placed, files = mounts.shipment(spec, record)
        workload, limits = terms.workload(spec, record.site, placed), terms.limits(spec, record)
        values = {name: secret.get_secret_value() for name, secret in spec.secrets.items()}
        try:
            cluster.setting_up = self.created is not None
            cluster.configure(workload, limits, values, self.stages, self._deadline, files)
        except NoCluster as ended:
            with contextlib.suppress(AccError):
                ended = planner.provider_of(record).inspect(record).error or ended  # type: ignore[assignment]
            raise ended from None
        finally:
            cluster.setting_up = False
        recipe = spec.to_json() if spec.recover else ""
        cluster.set_blueprint(
            Blueprint(recipe, self._recover_in(), list(spec.secrets), complete=not self._past.lineage)
        )
        if (provider := planner.provider_of(record)).can_stop(record):
            provider.keep_disk(record, limits.keep_disk)
        if ray:
            self.stages.begin("Attaching Ray Client")
            cluster.attach_ray()
        cluster.refresh()
