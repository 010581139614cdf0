"""Made-up results, for hardware that a test cannot have."""

import itertools

from acc_jupyter.display import views
from acc_jupyter.providers.base import NodeStock, Stock

GIB = 2**30


def availability():
    return views.Availability(
        [
            Stock("k8s/research", "tpu-v6e-16", "slice", 4, 3, "tpu-v6e-16"),
            Stock("k8s/research", "tpu-v5e-4", "slice", 12, 2, "tpu-v5e-4", note="1 on spot nodes"),
            Stock("k8s/research", "H100", "device", 64, 0),
            Stock("k8s/research", "L4", "device", 16, 11, "L4:4"),
            Stock("gcp/us-east5", "tpu-v6e-8", "slice", None, None, price=21.6),
        ]
    )


def nodes(count):
    return views.Nodes(
        NodeStock("k8s/research", f"node-{n}", ("H100", "L4")[n % 2], 8, n % 9, ("team/train",) * (n % 9 < 8))
        for n in range(count)
    )


def summary(**changes):
    facts = {"name": "train", "infra": "gcp/us-east5/us-east5-b", "accelerator": "tpu-v6e-16", "state": "running"}
    facts |= {"simulated": False, "hosts": 4, "devices": 16, "price": 43.2, "cost": 18.36}
    return views.Summary(**facts | {"idle_s": 3600, "idle_left_s": 2520, "ray": "attached"} | changes)


def devices(accelerator, topology):
    """Each host has a 2x2 block of chips. Process indexes run against ranks, as they may on a real slice."""
    width, height, depth = [*map(int, topology.split("x")), 1][:3]
    corners = list(itertools.product(range(depth), range(0, height, 2), range(0, width, 2)))
    rows = []
    for rank, (z, y, x) in reversed(list(enumerate(corners))):
        for dy, dx in itertools.product((0, 1), repeat=2):
            number = len(rows)
            used = (12 + number * 7 % 19) * GIB
            position = (x + dx, y + dy, z)
            rows.append(views.Device(number, number // 4, rank, "TPU", "tpu", position, used, used + GIB, 32 * GIB))
    return views.Devices(rows, accelerator, topology)
