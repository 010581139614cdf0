"""A notebook that runs in a pod, as on JupyterHub: no kubeconfig, and no tunnel."""

import io
import tarfile
from base64 import b64encode
from pathlib import Path

import acc_jupyter
from tests.kubernetes import rig
from tests.support import wait_for

NOTEBOOK = f"""
import acc_jupyter as acc
with acc.launch(image_id="{rig.IMAGE}", infra="k8s", framework="none", ray=False) as cluster:
    cluster.run("answer = 6 * 7")
    print(cluster.record.infra, cluster.pull("answer"), file=open("/dev/termination-log", "w"))
"""


def test_a_notebook_in_a_pod_connects_directly(admin, namespace):
    admin.account(
        namespace, lambda kind, rules: [rule for rule in rules if "pods/portforward" not in rule["resources"]]
    )
    with tarfile.open(fileobj=(code := io.BytesIO()), mode="w:gz") as tar:
        tar.add(
            Path(acc_jupyter.__file__).parent,
            "acc_jupyter",
            filter=lambda one: None if "__pycache__" in one.name else one,
        )
    admin.create("ConfigMap", "code", namespace, binaryData={"code": b64encode(code.getvalue()).decode()})
    container = {
        "name": "notebook",
        "image": rig.IMAGE,
        "workingDir": "/tmp",
        "command": ["sh", "-c", 'tar -xzf /code/code && python -c "$0"', NOTEBOOK],
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = {
        "serviceAccountName": "member",
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [{"name": "code", "configMap": {"name": "code"}}],
    }
    admin.create("Pod", "notebook", namespace, metadata={"labels": {"app": "notebook"}}, spec=pod)

    def ending():
        statuses = admin.items("Pod", namespace, "app=notebook")[0]["status"].get("containerStatuses", [])
        return statuses and statuses[0]["state"].get("terminated")

    assert wait_for(ending, 180)["message"] == "k8s/in-cluster 42\n"
    assert admin.ours(namespace) == []
