"""What every provider must do. Subclass `ProviderContract` in a class named `Test...`, and give it a `rig` fixture."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest

import acc_jupyter as acc
from acc_jupyter import planner, spec, state
from acc_jupyter.protocol.wire import GREETING, read_exactly
from acc_jupyter.providers.base import Provider
from tests import support


@dataclass
class Rig:
    spec: dict
    """One that can be launched, with `infra`."""
    devices: int
    billable: Callable[[], list]
    """What exists, asked on the provider's own side and not from our records."""


class ProviderContract:
    @staticmethod
    def provider(rig) -> tuple[Provider, str]:
        infra = spec.load(rig.spec).alternatives[0].infra
        return planner.provider(infra.kind), infra.place

    def test_looking_creates_nothing(self, rig, acc_home):
        provider, place = self.provider(rig)
        before = rig.billable()
        assert any(check.usable for check in provider.check())
        provider.inventory(place)
        assert acc.plan(rig.spec)[0].availability in planner.WORTH_TRYING
        assert rig.billable() == before
        assert state.names() == []

    def test_a_cluster_from_launch_to_release(self, rig, acc_home, monkeypatch):
        provider, place = self.provider(rig)
        before = rig.billable()
        cluster = acc.launch(rig.spec, name="contract")
        record = cluster.record
        assert len(cluster.devices()) == rig.devices
        assert cluster.run(support.GLOBAL_SUM, pull=["total"]).values == {"total": sum(range(rig.devices))}
        assert provider.inspect(record).state == "running"
        with provider.connect(record) as tunnel:
            assert read_exactly(tunnel, len(GREETING)) == GREETING

        # Creating it again makes nothing new.
        existing = rig.billable()
        assert existing != before
        loaded = spec.load(rig.spec).with_defaults(planner.config())
        offer = planner.Offer(record.infra, loaded.alternatives[0], "free", price=record.price, place=record.place)
        provider.create(record, loaded, offer)
        assert rig.billable() == existing

        # It belongs to its owner alone, who finds it without a record, variables and all.
        assert provider.clusters(place, "somebody-else") == []
        assert [(found.id, found.name) for found in provider.clusters(place, provider.owner())] == [
            (record.id, "contract")
        ]
        (acc_home / "clusters" / "contract.json").unlink()
        (acc_home / "config.yaml").open("a").write(f"\ninfra: [{json.dumps(rig.spec['infra'])}]\n")
        assert support.acc("run", "-c", "contract", "print(total)").stdout.split()[-1] == f"{sum(range(rig.devices))}.0"

        cluster.down()
        provider.release(record)
        support.wait_for(lambda: rig.billable() == before)
        assert provider.inspect(record).state == "gone"
        assert provider.clusters(place, provider.owner()) == []
        assert state.names() == []

    def test_a_failed_launch_leaves_nothing(self, rig, acc_home):
        before = rig.billable()
        with pytest.raises(acc.LaunchError, match=r"(?s)`setup` exited with status 3.*no such thing"):
            acc.launch(rig.spec, name="broken", setup="echo no such thing; exit 3")
        support.wait_for(lambda: rig.billable() == before)
        assert state.names() == []

    def test_an_idle_cluster_ends_itself_with_no_client(self, rig, acc_home, tmp_path):
        provider, _ = self.provider(rig)
        file = tmp_path / "spec.yaml"
        file.write_text(json.dumps(rig.spec | {"framework": "none", "autostop": {"idle_minutes": "5s", "down": True}}))
        support.acc("launch", file, "-c", "idle")
        record = state.load("idle")
        support.wait_for(lambda: provider.inspect(record).state in ("gone", "failed"), timeout=180)
        with pytest.raises(acc.NoCluster, match="idle has ended"):
            acc.attach("idle")
