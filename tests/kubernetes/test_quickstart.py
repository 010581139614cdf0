"""The quickstart, in a real kernel, on a two-host slice whose image has no Ray. Only the spec is changed."""

import os
from pathlib import Path

import nbclient
import nbformat
import pytest
import yaml

from tests import support
from tests.kubernetes import nodes, rig

QUICKSTART = Path(__file__).parents[2] / "notebooks" / "quickstart.ipynb"


@pytest.mark.timeout(900)
def test_the_quickstart_trains_from_an_image_with_no_ray(admin, namespace, acc_home, tmp_path):
    support.need(rig.WHEELS.exists() or "ACC_TEST_KUBECONFIG" in os.environ, "run .ci/install.d/kubernetes.sh")
    notebook = nbformat.read(QUICKSTART, as_version=4)
    (launch,) = [cell for cell in notebook.cells if cell.source.startswith("%%acc_launch")]
    magic, _, body = launch.source.partition("\n")
    changes = {"accelerators": "tpu-v5e-8", "infra": "k8s", "simulate": True, "image_id": rig.BARE_IMAGE}
    launch.source = f"{magic}\n{yaml.safe_dump(yaml.safe_load(body) | changes | {'envs': rig.offline()})}"
    where = nbformat.v4.new_code_cell("%%acc_run\nimport ray; print(ray.__file__)")
    notebook.cells.insert(notebook.cells.index(launch) + 1, where)

    with nodes.real_slice(admin):
        nbclient.execute(notebook, cwd=tmp_path, timeout=800)

    assert "/acc/host/runtime/" in str(where.outputs)
    assert "held-out digits are read correctly" in str([cell.get("outputs") for cell in notebook.cells])
    assert admin.ours(namespace) == []
