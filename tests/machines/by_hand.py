"""Drives one provider through its contract, with no launcher above it."""

import secrets
import time

from acc_jupyter.protocol.site import Site
from acc_jupyter.providers import provider
from acc_jupyter.providers.base import Condition, Offer
from acc_jupyter.records import Record
from acc_jupyter.spec import Config, load
from tests.support import wait_for

OWNER = "Ada *L.@example.com"


class Order:
    def __init__(self, config: Config | None = None, name: str = "train.1", **keys) -> None:
        self.name, self.spec = name, load(keys)
        self.infra = self.spec.alternatives[0].infra
        self.provider = provider(self.infra.kind, config or Config())

    def offers(self) -> list[Offer]:
        return self.provider.offers(self.spec, self.spec.alternatives[0], self.infra.place)

    def plan(self, offer: Offer | None = None) -> "Order":
        self.offer = offer = offer or self.offers()[0]
        assert offer.supply in ("free", "unknown"), offer.detail
        site = Site(
            id=secrets.token_hex(6),
            name=self.name,
            shape=offer.shape,
            num_nodes=self.spec.num_nodes,
            simulate=self.spec.simulate,
            port=22,  # Something answers there, with no runtime.
            one_machine=False,
            idle_s=None,
            time_limit_s=None,
        )
        self.record = Record(
            site=site,
            owner=OWNER,
            infra=offer.infra,
            place=dict(offer.place),
            created=time.time(),
            key=secrets.token_hex(32),
        )
        return self

    def create(self) -> "Order":
        if not hasattr(self, "record"):
            self.plan()
        self.provider.create(self.record, self.spec, self.offer)
        return self

    def inspect(self) -> Condition:
        return self.provider.inspect(self.record)

    def until(self, *states: str) -> Condition:
        return wait_for(lambda: (condition := self.inspect()).state in states and condition)

    def up(self) -> "Order":
        self.create()
        condition = self.until("running", "failed")
        assert condition.state == "running", condition.detail
        self.provider.boot(self.record)
        return self

    def answers(self) -> bool:
        with self.provider.connect(self.record) as tunnel:
            return tunnel.recv(8) == b"SSH-2.0-"

    def listed(self) -> list[Record]:
        return self.provider.clusters(self.infra.place, OWNER)

    def release(self) -> None:
        self.provider.release(self.record)

    def file(self, vm, name: str) -> str:
        """One of the cluster's on a host, once it is there."""
        found = wait_for(
            lambda: [path for path in vm.path("/").glob(f"**/{self.record.id}/{name}") if path.read_text()]
        )
        return found[0].read_text()

    def variables(self, vm) -> dict[str, str]:
        """What the runtime was started with."""
        return dict(line.split("=", 1) for line in self.file(vm, "variables").splitlines() if "=" in line)

    def tell_lease(self, vm, seconds: int, *, keep_disk: bool = False) -> None:
        """What a supervisor does."""
        (folder,) = vm.path("/").glob(f"**/{self.record.id}")
        inside = "/" + str(folder.relative_to(vm.path("/")))
        vm.run(f"cd {inside}; {'touch keep-disk;' if keep_disk else ''} echo {seconds} {time.time()} >lease")
