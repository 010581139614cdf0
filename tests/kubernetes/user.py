"""Drives the provider as the launcher does, for the tests that need no runtime on the hosts."""

import secrets
import time
from typing import Any

from acc_jupyter.protocol.site import Site
from acc_jupyter.providers.base import Condition, Offer, Stock
from acc_jupyter.providers.kubernetes.provider import Kubernetes
from acc_jupyter.records import Record
from acc_jupyter.spec import Config, load
from tests.support import wait_for


class User:
    def __init__(self, image: str, owner: str = "ada") -> None:
        self.provider, self.image, self.owner = Kubernetes(Config()), image, owner

    def stock(self, place: str = "test") -> dict[str, Stock]:
        return {row.accelerator: row for row in self.provider.inventory(place).stock}

    def offer(self, **spec: Any) -> Offer:
        return self._plan(spec)[1]

    def _plan(self, keys: dict[str, Any]) -> tuple[Any, Offer]:
        spec = load({"image_id": self.image, **keys})
        (offer,) = self.provider.offers(spec, spec.alternatives[0], "")
        return spec, offer

    def prepare(self, name: str = "train", **keys: Any) -> tuple[Record, Any, Offer]:
        """The arguments of `create`."""
        spec, offer = self._plan(keys)
        assert offer.supply in ("free", "scalable", "unknown"), offer.detail
        site = Site(
            id=secrets.token_hex(4), name=name, shape=offer.shape, num_nodes=spec.num_nodes, simulate=True,
            port=7700, one_machine=False, idle_s=600, time_limit_s=None,
        )  # fmt: skip
        key = secrets.token_hex(16)
        return (
            Record(site=site, owner=self.owner, infra=offer.infra, place=offer.place, created=time.time(), key=key),
            spec,
            offer,
        )

    def create(self, name: str = "train", **keys: Any) -> Record:
        request = self.prepare(name, **keys)
        self.provider.create(*request)
        return request[0]

    def until(self, record: Record, state: str, saying: str = "") -> Condition:
        def reached() -> Condition | None:
            condition = self.provider.inspect(record)
            assert condition.state in (state, "pending", "running"), condition
            return condition if condition.state == state and saying in condition.detail else None

        return wait_for(reached)
