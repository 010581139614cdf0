"""A KubeRay host's last step, run by the image's Python: the operator would replace a pod that merely exited."""

import http.client
import os
import ssl
import sys
import time
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def delete(path: str) -> bool:
    server = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=10,
        context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"),
    )
    try:
        server.request("DELETE", path, headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"})
        # The Role and the account go with the RayCluster, so a refusal means that another host was first.
        return server.getresponse().status in (200, 202, 401, 403, 404)
    except (OSError, http.client.HTTPException):
        return False


if __name__ == "__main__":
    while not delete(sys.argv[1]):
        time.sleep(5)
