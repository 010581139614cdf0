import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from acc_jupyter.errors import InfraError, SpecError, Unavailable
from acc_jupyter.providers import boot, provider
from acc_jupyter.providers.machines.openssh import Login
from acc_jupyter.spec import Config
from tests.machines import vms
from tests.machines.by_hand import Order
from tests.machines.pool import USER
from tests.support import wait_for

LAB = Config(ssh={"lab": ("a", "b")})


def test_a_pool_behind_a_jump_host_boots_and_leaves_only_what_was_there(pool):
    head, worker = pool.add("a", gpus=2), pool.add("b", gpus=2, via="a")
    head.run(f"setpriv --reuid {USER} sh -c 'echo mine >/home/{USER}/notes; setsid -f sleep 999 >/dev/null'")
    before = pool.leftovers()
    proxy = "http://me:it's $(secret)@proxy"
    order = Order(LAB, infra="ssh/lab", accelerators="H100:2", num_nodes=2, envs={"https_proxy": proxy, "X": "1"}).up()
    order.create().provider.boot(order.record)

    variables = order.variables(worker)
    assert (variables["ACC_RANK"], variables["ACC_HEAD"]) == ("1", head.address)
    assert variables["CUDA_VISIBLE_DEVICES"] == "GPU-b-0,GPU-b-1"
    assert variables["https_proxy"] == proxy and "X" not in variables
    assert worker.processes_of(USER).count("sleep 3600 ") == 1
    assert order.answers()
    assert [(found.id, found.key) for found in order.listed()] == [(order.record.id, order.record.key)]
    assert order.provider.clusters("lab", "someone else") == []

    order.release()
    order.release()
    assert order.inspect().state == "gone"
    wait_for(lambda: pool.leftovers() == before)


def test_the_key_is_private_and_the_runtime_can_be_interrupted(pool):
    host = pool.add("a")
    order = Order(infra="ssh/a").up()
    order.variables(host)
    assert host.run(f"stat -c %a /home/{USER}/.acc_jupyter/*/* /home/{USER}/.acc_jupyter/*/*/key").split() == [
        "700",
        "600",
    ]
    ignored = host.run(f"awk '/SigIgn/ {{ print $2 }}' /proc/$(cat /home/{USER}/.acc_jupyter/*/*/runtime.pid)/status")
    assert not int(ignored, 16) & 1 << signal.SIGINT - 1


def test_devices_in_use_are_named_and_never_given_out(pool):
    host = pool.add("a", gpus=4)
    host.run("""
        setpriv --reuid bob setsid -f sh -c 'echo $$ >/tmp/bob.pid; exec sleep 999' >/dev/null
        until [ -s /tmp/bob.pid ]; do sleep 0.1; done
        echo "GPU-a-0, $(cat /tmp/bob.pid), /usr/bin/python3" >/etc/vm/apps
        sed -i 's/GPU-a-1, 0/GPU-a-1, 60000/' /etc/vm/gpus""")
    first = Order(infra="ssh/a", accelerators="H100").up()
    assert first.variables(host)["CUDA_VISIBLE_DEVICES"] == "GPU-a-2"

    inventory = first.provider.inventory("a")
    assert [(row.accelerator, row.total, row.free, row.largest) for row in inventory.stock] == [
        ("H100", 4, 1, "H100:1")
    ]
    (busy,) = Order(infra="ssh/a", accelerators="H100:2").offers()
    assert busy.supply == "busy"
    assert all(who in busy.detail for who in ("bob (python3", "60000 MiB", "acctest (an acc cluster)"))
    (none,) = Order(infra="ssh/a", accelerators="A100").offers()
    assert none.supply == "none" and "4 x H100" in none.detail


def test_of_two_users_who_saw_the_same_free_gpu_one_gets_it(pool):
    pool.add("a", gpus=1)
    mine = Order(infra="ssh/a", accelerators="H100").plan()
    theirs = Order(name="other", infra="ssh/bob@a", accelerators="H100").plan().create()
    with pytest.raises(Unavailable, match="holds the devices"):
        mine.create()
    mine.release()
    assert theirs.inspect().state == "running"
    assert pool.leftovers() == []


def test_a_name_is_claimed_once(pool):
    pool.add("a")
    first, second = Order(infra="ssh/a").create(), Order(infra="ssh/a")
    with pytest.raises(SpecError, match="already called"):
        second.create()
    second.release()
    assert first.inspect().state == "running"


def test_inferentia_is_counted_in_devices_and_given_in_cores(pool):
    host = pool.add("a", pci=("0x1d0f:0x7264", 6))
    host.run(f"touch /dev/neuron1; su {USER} -c 'setsid -f sleep 999 </dev/neuron1 >/dev/null'")
    order = Order(infra="ssh/a", accelerators="Inferentia2:2").up()
    assert order.variables(host)["NEURON_RT_VISIBLE_CORES"] == "4,5,6,7"
    assert [(row.total, row.free) for row in order.provider.inventory("a").stock] == [(6, 3)]


def test_a_tpu_is_taken_whole(pool):
    pool.add("a", pci=("0x1ae0:0x006f", 4))
    assert Order(infra="ssh/a", accelerators="v6e-1").offers()[0].supply == "none"
    order = Order(infra="ssh/a", accelerators="v6e-4").create()
    assert [(row.accelerator, row.unit, row.free) for row in order.provider.inventory("a").stock] == [
        ("tpu-v6e-4", "slice", 0)
    ]


def test_two_names_for_one_machine_are_one_host(pool):
    pool.add("a")
    (offer,) = Order(Config(ssh={"lab": ("a", "bob@a")}), infra="ssh/lab", num_nodes=2).offers()
    assert offer.supply == "none"


def test_a_host_that_is_down_is_skipped_but_never_taken_for_gone(pool):
    down, _ = pool.add("a"), pool.add("b")
    order = Order(LAB, infra="ssh/a").create()
    down.run("kill $(cat /run/sshd.pid)")
    assert Order(LAB, infra="ssh/lab").offers()[0].supply == "free"
    assert "SSH to a failed" in order.provider.inventory("lab").notes[0]
    for call in (order.inspect, order.listed, order.release):
        with pytest.raises(InfraError, match="SSH to a failed"):
            call()
    with pytest.raises(OSError, match="SSH to a failed"):
        order.answers()


def test_a_restarted_host_is_reported(pool):
    host = pool.add("a")
    order = Order(infra="ssh/a").up()
    host.power_off()
    host.power_on()
    assert "restarted" in order.until("gone").detail
    order.release()
    assert pool.leftovers() == []


def test_a_broken_boot_says_why_and_frees_the_host(pool, network):
    network.runtime = vms.BROKEN
    host = pool.add("a")
    order = Order(infra="ssh/a").up()
    wait_for(lambda: not host.processes_of(USER))
    assert "the driver is missing" in order.inspect().error.cause
    assert order.listed() == []


def test_a_host_that_is_never_booted_frees_its_devices(pool, monkeypatch):
    monkeypatch.setattr(boot, "BOOT_SECONDS", 1)
    pool.add("a", gpus=1)
    order = Order(infra="ssh/a", accelerators="H100").create()
    assert "lease ran out" in order.until("gone").detail
    wait_for(lambda: order.offers()[0].supply == "free")


@pytest.mark.parametrize(
    ("fault", "cause", "fix"),
    [
        ("unknown", "Host key verification failed", "run `ssh a` once"),
        ("changed", "not the one on record", "before trusting"),
        ("denied", "Permission denied", "ssh-add"),
    ],
)
def test_a_login_that_cannot_be_trusted_or_made_gives_the_fix(pool, network, fault, cause, fix):
    host = pool.add("a")
    if fault == "denied":
        host.run(f"rm /etc/vm/keys/{USER}")
    else:
        pool.known_hosts.write_text(f"{host.address} {network.vm().host_key}\n" if fault == "changed" else "")
    (check,) = provider("ssh", Config(ssh={"lab": ("a",)})).check()
    assert not check.usable and cause in check.detail and fix in check.fix


def test_a_login_shell_that_talks_does_no_harm(pool):
    pool.add("a").run(f"usermod --shell /bin/bash {USER}; echo 'printf \"gpu\\twelcome\"' >/home/{USER}/.bashrc")
    assert Order(infra="ssh/a").up().inspect().state == "running"


def test_a_tunnel_says_when_nothing_listens_and_ends_with_its_socket(pool):
    pool.add("a")
    order = Order(infra="ssh/a").plan()
    assert order.answers()
    with pytest.raises(InfraError, match="connect failed") as caught:
        Login("a").tunnel(9)
    assert caught.value.logged_in
    wait_for(lambda: not any(thread.name == "acc-tunnel" for thread in threading.enumerate()))


def test_a_connection_that_the_user_keeps_open_needs_no_new_login(pool, wiretap):
    host = pool.add("a")
    with tempfile.TemporaryDirectory() as short, wiretap.ssh_config.open("a") as config:
        print(f"ControlPath {short}/master", file=config, flush=True)
        with subprocess.Popen(["ssh", "-M", "a", "cat"], stdin=subprocess.PIPE):
            wait_for(Path(short, "master").exists)
            host.run(f"rm /etc/vm/keys/{USER}")  # As a second factor would, this refuses any new login.
            order = Order(infra="ssh/a").up()
            assert order.answers()
            with pytest.raises(InfraError):
                Login("a").tunnel(9)
            order.release()


@pytest.mark.parametrize("place", ["-oProxyCommand=touch x", "a; reboot", "$(id)", "a/b"])
def test_a_host_name_is_never_an_option_or_a_command(place):
    with pytest.raises(SpecError, match="neither a host nor a pool"):
        Order(infra=f"ssh/{place}").offers()
