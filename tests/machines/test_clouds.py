"""What holds for the VMs of every cloud."""

import pytest

from acc_jupyter.errors import InfraError
from acc_jupyter.providers import boot
from acc_jupyter.providers.machines import cloud, identity, scripts
from tests.machines import vms
from tests.machines.by_hand import Order
from tests.support import wait_for


@pytest.fixture(params=["gcp", "aws"])
def order(request):
    request.getfixturevalue({"gcp": "google", "aws": "amazon"}[request.param])
    return Order(infra=request.param, accelerators={"gcp": "v6e-1", "aws": "L4"}[request.param])


def test_with_the_client_gone_before_the_boot_the_machine_ends_itself(order, monkeypatch):
    monkeypatch.setattr(boot, "BOOT_SECONDS", 1)
    monkeypatch.setattr(cloud, "LAST_WORDS_SECONDS", 0)
    order.create()
    wait_for(lambda: not order.listed())


def test_a_broken_boot_says_why_and_then_the_machine_ends_itself(order, network):
    network.runtime = vms.BROKEN
    assert "the driver is missing" in order.up().until("gone").error.cause
    (vm,) = network.vms
    wait_for(lambda: "sleep 20 " in vm.processes_of("root"))
    vm.run("kill $(grep -lazx '2[0]' /proc/[0-9]*/cmdline | cut -d / -f 3)")  # Its time for last words is up.
    wait_for(lambda: not order.listed())


def test_a_stop_from_either_side_keeps_the_disk_and_a_start_arms_the_lease_again(order, network):
    order.up()
    (vm,) = network.vms
    vm.run("echo kept >/home/acc/checkpoint")
    order.provider.stop(order.record)
    assert order.inspect().state == "stopped" and not vm.on
    assert [found.id for found in order.listed()] == [order.record.id]

    order.provider.start(order.record)
    order.until("running")
    order.tell_lease(vm, 0)  # Nobody has followed the start up.
    order.until("stopped")

    order.provider.start(order.record)
    order.until("running")
    order.provider.boot(order.record)
    assert order.answers() and vm.run("cat /home/acc/checkpoint") == "kept\n"
    wait_for(lambda: "sleep 3600 " in vm.processes_of("acc"))


def test_a_start_waits_for_a_machine_that_is_no_longer_reached_but_not_yet_off(order, network, monkeypatch):
    order.up()
    (vm,) = network.vms
    reports, asked = scripts.reports, []

    def shutting_down(hosts):
        asked.append(hosts)
        if len(asked) == 2:
            monkeypatch.setattr(scripts, "reports", reports)
            order.provider.stop(order.record)
        raise InfraError("Connection refused.", "try again.")

    monkeypatch.setattr(scripts, "reports", shutting_down)
    order.provider.start(order.record)
    assert len(asked) == 2
    wait_for(lambda: vm.on)


def test_the_last_boots_ending_is_not_taken_for_this_ones(order, network):
    order.up()
    (vm,) = network.vms
    order.provider.stop(order.record)
    assert order.file(vm, "ended")
    vm.write("/etc/vm/every-boot", "#!/bin/sh")  # SSH can answer before the start-up script has run.
    order.provider.start(order.record)
    wait_for(lambda: vm.on)
    order.until("running")


def test_a_restart_from_outside_does_not_end_it(order, network):
    order.up()
    (vm,) = network.vms
    order.tell_lease(vm, 1000)
    # A lease can hear of a shutdown before its keeper does.
    vm.run("touch /run/stopping; kill $(grep -laz 'lease.s[h]$' /proc/[0-9]*/cmdline | cut -d / -f 3)")
    wait_for(lambda: not any("keeper" in process for process in vm.processes_of("root")))
    vm.power_off(orderly=True)
    vm.power_on()
    assert order.inspect().state == "running"


def test_another_computer_finds_it_and_is_let_in(order, tmp_path, monkeypatch):
    order.up()
    first_key = identity.public_key()
    monkeypatch.setenv("ACC_HOME", str(tmp_path / "elsewhere"))
    cloud._hosts_by_cluster.clear()
    (found,) = order.listed()
    assert identity.public_key() != first_key
    assert (found.site, found.key) == (order.record.site, order.record.key)
    order.provider.release(found)
    assert order.listed() == []
