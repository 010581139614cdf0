"""What a two-host slice shows to others who can read its namespace, or reach its pods."""

import base64
import json
from pathlib import Path

import kubernetes

import acc_jupyter as acc
from tests import leaks, ports, support
from tests.kubernetes import nodes, rig
from tests.support import wait_for

SPEC = f"infra: k8s\naccelerators: tpu-v5e-8\nsimulate: true\nimage_id: {rig.IMAGE}"


def test_nothing_leaks_and_only_jax_listens_unguarded(admin, namespace, acc_home, tmp_path):
    def readable_without_secrets():
        objects = [admin.items(kind, namespace) for kind in {*rig.OUR_KINDS, "ConfigMap", "Event"} - {"Secret"}]
        read_log = kubernetes.client.CoreV1Api(admin.client).read_namespaced_pod_log
        return json.dumps([objects, [read_log(pod["metadata"]["name"], namespace) for pod in admin.pods(namespace)]])

    with nodes.real_slice(admin), leaks.planted(tmp_path, SPEC) as subject:
        survey = "seen = [tuple(port) for port in survey(psutil.process_iter())]"
        subject.cluster.run(f"{support.GLOBAL_SUM}\n{Path(ports.__file__).read_text()}\n{survey}")
        seen = [ports.Port(*port) for host in subject.cluster.pull("seen", hosts="all") for port in host]
        outward = [port for port in seen if not port.loopback]
        assert {port.guard for port in outward} == {"key", "token", ""}
        assert {port.owner for port in outward if not port.guard} <= set(ports.JAX), outward

        subject.use_everything()
        (stored,) = admin.items("Secret", namespace)
        assert subject.found_in([base64.b64decode(value) for value in stored["data"].values()]) <= {"key", "token"}
        subject.let_it_end()
        wait_for(lambda: {pod["status"]["phase"] for pod in admin.pods(namespace)} == {"Succeeded"})
        assert "exit code 3" in (everything := readable_without_secrets()) and not subject.found_in(everything)
        assert len(acc.clusters()) == 0
