"""What a cloud is told, and what stays on a stopped machine's disk."""

import base64

import pytest

from tests import leaks
from tests.support import wait_for


@pytest.mark.parametrize(("cloud", "spec"), [("google", "infra: gcp\naccelerators: v6e-1"), ("amazon", "infra: aws")])
def test_nothing_leaks(cloud, spec, request, network, tmp_path):
    service = request.getfixturevalue(cloud)
    request.getfixturevalue("acc_home")
    network.runtime = None

    def told():
        if cloud == "google":
            return str(service.tpus.nodes)
        return str([service.requests, base64.b64decode(service.asked("RunInstances")[0]["UserData"])])

    with leaks.planted(tmp_path, f"{spec}\nframework: none") as subject:
        subject.use_everything()
        subject.run("%acc_stop")
        subject.run("%acc_start")
        assert subject.run("%%acc_run\n!printenv TOKEN").stdout.strip() == "********"
        subject.let_it_end()
        (vm,) = network.vms
        wait_for(lambda: not vm.on, timeout=120)
        subject.run("%acc_status")
        assert "lease.sh" in told() and not subject.found_in(told())
        assert subject.found_under(vm.path("/")) == {("key", "key"), ("token", "ray-token")}
