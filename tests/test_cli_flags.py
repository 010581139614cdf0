"""The command line as SkyPilot's users type it, up to the point where hardware would be asked for."""

import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from acc_jupyter import api
from acc_jupyter.cli.verbs import program
from acc_jupyter.errors import SpecError
from acc_jupyter.spec import Autostop
from tests.test_spec import places

TASK = """\
name: mnist
resources:
  infra: gcp/us-central1/us-central1-b
  accelerators: tpu-v2-8
  accelerator_args:
    runtime_version: tpu-vm-base
  cpus: 4+
envs:
  A: file
run: python train.py
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, acc_home):
    monkeypatch.chdir(tmp_path)
    Path("task.yaml").write_text(TASK)


def acc(line):
    return CliRunner().invoke(program, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def launch(monkeypatch):
    """The spec that a line would launch."""

    class Asked(Exception):
        pass

    def stop(spec, **options):
        raise Asked(spec)

    def launch(line):
        with pytest.raises(Asked) as caught:
            acc(f"launch {line}")
        return caught.value.args[0]

    monkeypatch.setattr(api, "launch", stop)
    return launch


def test_flags_replace_a_files_hardware_before_anything_is_inferred(launch):
    spec = launch(
        "task.yaml -y -d -r -c x -n y --gpus tpu-v5-lite-podslice:4 --infra k8s --num-nodes=2 --memory 32+ --cpus none --use-spot --workdir . --ports 80"
    )
    (resources,) = spec.alternatives
    assert (spec.name, places(spec), spec.num_nodes, spec.workdir) == ("x", [("tpu-v5e-4", "k8s")], 2, Path.cwd())
    assert (resources.runtime_version, resources.cpus, resources.memory_gib, resources.use_spot) == (
        None,
        None,
        32,
        True,
    )
    assert spec.notices[0].startswith("ports is ignored")


@pytest.mark.parametrize(
    ("flags", "place"),
    [
        ("--region us-east5", ("tpu-v2-8", "gcp/us-east5")),
        ("--zone us-central1-f", ("tpu-v2-8", "gcp/us-central1/us-central1-f")),
        ("--cloud aws --gpus none", ("CPU", "aws")),
        ("--infra none", ("tpu-v2-8", "None")),
    ],
)
def test_a_place_replaces_the_files(launch, flags, place):
    assert places(launch(f"task.yaml {flags}")) == [place]


@pytest.mark.parametrize(
    ("line", "autostop"),
    [
        ("task.yaml -i 5", Autostop(idle_s=300)),
        ("task.yaml -i 5 --down", Autostop(idle_s=300, down=True)),
        ("task.yaml --down", Autostop(idle_s=0, down=True)),
        ("--down", Autostop(idle_s=3600, down=True)),
    ],
)
def test_autostop(launch, line, autostop):
    assert launch(line).autostop == autostop


@pytest.mark.parametrize(
    ("line", "run"),
    [
        ("nvidia-smi", "nvidia-smi"),
        ("'echo ${UNSET} > conf.yaml'", "echo ${UNSET} > conf.yaml"),
        ("-- python train.py -c 'a b'", "python train.py -c 'a b'"),
        ("./script", "./script"),
        ("spec", "from the file"),
        ("x" * 300, "x" * 300),
    ],
    ids=lambda text: text[:20],
)
def test_an_entrypoint_is_a_file_or_a_command(launch, line, run):
    Path("script").touch(0o755)
    Path("spec").write_text("run: from the file")
    assert launch(f"-c x {line}").run == run


@pytest.mark.parametrize("line", ["tsak.yaml", "task.ymal", "task", "task.yaml more"])
def test_a_slip_in_a_files_name_is_not_run_as_a_command(launch, line):
    with pytest.raises(SpecError, match=line.split()[0]):
        launch(line)


def test_variables_and_secrets_from_here(launch, monkeypatch):
    monkeypatch.setenv("B", "here")
    monkeypatch.setenv("TOKEN", "hunter2")
    spec = launch("task.yaml --env A=x=1 --env B --env C= --secret TOKEN")
    assert (spec.envs, spec.secrets["TOKEN"].get_secret_value()) == ({"A": "x=1", "B": "here", "C": ""}, "hunter2")


def test_variables_and_secrets_from_files(launch):
    Path("vars").write_bytes("\ufeffexport A='from file' # why\r\nB=file\r\n".encode())
    Path("keys").write_text("TOKEN=hunter#2")
    spec = launch("task.yaml --env-file vars --env B=flag --secret-file keys")
    assert (spec.envs, spec.secrets["TOKEN"].get_secret_value()) == ({"A": "from file", "B": "flag"}, "hunter#2")
    with pytest.raises(SpecError, match="Cannot read absent"):
        launch("--env-file absent")


@pytest.mark.parametrize(
    "saved",
    [
        b"resources:\n  infra: sim\n  accelerators: tpu-v5e-4\nnum_nodes: 2\n",
        "\ufeff# mine\r\nresources:\r\n  infra: SIM  # why\r\n  accelerators: TPU-V5E-4\r\nnum_nodes: 02\r\n".encode(),
        "envs: {CHIP: v5e, N: &n 2}\r\ninfra: sim\r\naccelerators: ${CHIP}-4\r\nnum_nodes: *n".encode("utf-16"),
    ],
    ids=["clean", "notepad", "powershell"],
)
def test_a_file_as_people_save_it_gives_the_same_plan(saved):
    Path("task.yaml").write_bytes(saved)
    (row,) = json.loads(acc("launch task.yaml --dryrun --json").stdout)
    assert (row["infra"], row["accelerator"], row["hosts"]) == ("sim", "tpu-v5e-4", 2)
