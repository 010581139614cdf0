"""Takes examples/tpu_digits from `acc launch` to `acc down`, on whichever infra the flags name."""

import json
import os
from pathlib import Path

from acc_jupyter import state
from tests import storage
from tests.support import acc, wait_for

EXAMPLE = Path(__file__).parent.parent / "examples" / "tpu_digits"


def run_example(s3, flags, *, devices, while_up=lambda: None):
    """It rehearses, since the hosts have no TPU."""
    task, bucket = EXAMPLE / "task.yaml", s3.new_name()
    envs = storage.MIRRORS | {"BUCKET": bucket, "AWS_ENDPOINT_URL": s3.endpoint}
    options = [*(f"--env={name}={value}" for name, value in envs.items()), *(f"--secret={name}" for name in s3.keys)]
    launch = acc(
        "launch", task, "-y", "--simulate", *flags, *options, cwd=EXAMPLE, env=os.environ | s3.keys, check=False
    )
    assert launch.returncode == 0 and "held-out digits are read correctly" in launch.stdout, (
        launch.stdout + launch.stderr
    )
    assert "The bucket is kept" in launch.stdout + launch.stderr and s3.secret not in launch.stdout + launch.stderr
    results = {Path(key).name: text for key, text in s3.contents(bucket).items()}
    metrics = json.loads(results["metrics.json"])
    assert metrics["accuracy"] > 0.85 and metrics["devices"] == devices and results["weights.msgpack"]
    assert f"jax[tpu]=={metrics['jax']}" in (EXAMPLE / "requirements.txt").read_text()

    script = "conda init && conda config --set quiet true && source activate digits && git --version && echo $CONDA_DEFAULT_ENV >/results/env && exit 3"
    assert (failed := acc("exec", "tpu-digits", script, check=False)).returncode == 3, failed.stdout + failed.stderr
    acc("exec", "tpu-digits", "-d", "echo started >/results/started; sleep 600")
    wait_for(lambda: "started" in s3.contents(bucket))
    while_up()
    acc("cancel", "tpu-digits", 3)
    jobs = json.loads(acc("jobs", "tpu-digits", "--json").stdout)
    assert sorted((job["id"], job["state"]) for job in jobs) == [(1, "succeeded"), (2, "failed"), (3, "cancelled")]
    assert "step 20: loss" in acc("logs", "tpu-digits", 1).stdout
    acc("down", "tpu-digits", "-y")
    assert state.names() == [] and s3.contents(bucket)["env"] == "digits\n" and len(s3.contents(bucket)) == 4
