"""What KubeRay's operator does to turn a RayCluster into pods, as far as our templates rely on it."""

import copy

from tests.kubernetes.rig import Admin


def create_pods(admin: Admin, cluster: dict) -> None:
    meta, spec = cluster["metadata"], cluster["spec"]
    token = {"secretKeyRef": {"name": spec["authOptions"]["secretName"], "key": "auth_token"}}
    owner = {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "name": meta["name"],
        "uid": meta["uid"],
        "controller": True,
    }

    def create(name: str, template: dict, labels: dict[str, str], command: list[str] | None = None) -> None:
        pod = copy.deepcopy(template)
        pod["metadata"]["labels"] |= labels
        pod["metadata"]["ownerReferences"] = [owner]
        container = pod["spec"]["containers"][0]
        container["env"] += [
            {"name": "RAY_AUTH_MODE", "value": spec["authOptions"]["mode"]},
            {"name": "RAY_AUTH_TOKEN", "valueFrom": token},
        ]
        if pod["metadata"]["annotations"].get("ray.io/overwrite-container-cmd") != "true":
            container["command"] = command
        admin.create("Pod", f"{meta['name']}-{name}", meta["namespace"], **pod)

    head = spec["headGroupSpec"]
    flags = " ".join(f"--{key}={value}" for key, value in head["rayStartParams"].items())
    # The file keeps Ray from looking for a cloud's metadata server.
    start = f"echo {{}} >~/ray_bootstrap_config.yaml; exec ray start --head --block --include-dashboard=false {flags}"
    create("head", head["template"], {"ray.io/node-type": "head"}, ["sh", "-c", start])
    for group in spec["workerGroupSpecs"]:
        for host in range(group["numOfHosts"] * group["replicas"]):
            index = {"ray.io/replica-host-index": str(host)} if group["numOfHosts"] > 1 else {}
            create(f"{group['groupName']}-worker-{host}", group["template"], {"ray.io/node-type": "worker"} | index)
