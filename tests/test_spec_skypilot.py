"""Forms that SkyPilot's task files take, beyond the common ones."""

import subprocess

import pytest

from acc_jupyter.spec import load
from tests.support import need_program
from tests.test_spec import places, refusal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("resources: {gpus: 'H100:8'}", [("H100:8", "None")]),
        ("any_of: [{gpus: L4}, {accelerators: T4}]", [("L4:1", "None"), ("T4:1", "None")]),
        ("accelerators: 24GB", [("L4:1", "None"), ("A10:1", "None"), ("A10G:1", "None")]),
        ("accelerators: nvidia:141gb+:2", [("H200:2", "None"), ("B200:2", "None"), ("B300:2", "None")]),
        ("infra: '*/us-east-1'", [("CPU", "aws/us-east-1")]),
        ("infra: '*/*/us-east5-b'", [("CPU", "gcp/us-east5/us-east5-b")]),
        ("infra: '*/*'", [("CPU", "None")]),
        (
            "infra: aws/us-east-1\nany_of: [{}, {region: us-west-2}]",
            [("CPU", "aws/us-east-1"), ("CPU", "aws/us-west-2")],
        ),
    ],
)
def test_hardware_and_places(text, expected):
    assert places(load(text)) == expected


def test_a_share_of_a_gpu_is_a_whole_one_with_a_notice():
    spec = load("accelerators: {T4: 0.5}")
    assert (places(spec), spec.notices) == (
        [("T4:1", "None")],
        ("T4:0.5 takes a whole device: jobs run one at a time.",),
    )


@pytest.mark.parametrize(
    ("infra", "expected"),
    [
        ("aws", {"aws/us-east-1": "ami-e", "aws/us-west-2": "ami-w"}),
        ("aws/us-west-2b", {"aws/us-west-2/us-west-2b": "ami-w"}),
    ],
)
def test_an_image_for_each_region(infra, expected):
    spec = load("image_id: {us-east-1: ami-e, us-west-2: ami-w}", overrides={"infra": infra})
    assert {str(each.infra): each.image_id for each in spec.alternatives} == expected


def test_a_pipeline_of_one_task():
    assert load("name: all\n---\nrun: ls") == load("name: all\nrun: ls")
    assert load("name: all\n---\nname: one").name == "one"


def test_config_that_has_a_counterpart():
    spec = load("config:\n  gcp: {vpc_name: net, subnet_names: [sub]}\n  kubernetes: {remote_identity: robot}")
    assert (spec.gcp.network, spec.gcp.subnetwork, spec.kubernetes.service_account) == ("net", "sub", "robot")


def test_the_machine_of_a_tpu_is_no_instance_type():
    assert load("accelerators: tpu-v2-8\ninstance_type: TPU-VM") == load("accelerators: tpu-v2-8")


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("secrets: ['secrets:workspace.TOKEN']", {}),
        ("secrets: {TOKEN: other}", {"envs": {"TOKEN": "hunter2"}}),
        ("envs: {TOKEN: ''}", {"secrets": {"TOKEN": "hunter2"}}),
    ],
)
def test_a_secret_stays_one_whoever_gives_its_value(text, overrides, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    spec = load(text, overrides=overrides)
    assert (spec.envs, spec.secrets["TOKEN"].get_secret_value()) == ({}, "hunter2")


def test_a_repository_as_workdir_is_checked_out_before_setup(tmp_path):
    need_program("git")
    origin = tmp_path / "my repo"
    origin.mkdir()
    history = "git init -q; for v in v1 v2; do echo $v > file; git add .; git -c user.name=a -c user.email=a@b commit -qm $v; git tag $v; done"
    subprocess.run(["sh", "-ec", history], cwd=origin, check=True)

    def set_up(**ref):
        script = load({"workdir": {"url": origin.as_uri(), **ref}, "setup": "cat file"}).setup
        done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
        return done.stdout, done.returncode == 0

    assert [set_up(ref="v1"), set_up(), set_up(ref="v3")] == [("v1\n", True), ("v2\n", True), ("", False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpus: L4\naccelerators: T4", "both given"),
        ("accelerators: MI300:4", "MI300 is not supported"),
        ("accelerators: 999GB+", "No usual GPU"),
        ("accelerators: v6e-8:0.5", "whole number"),
        ("image_id: {us-east-1: x}\ninfra: aws/us-west-2", "no image for aws/us-west-2"),
        ("image_id: {docker: x}", "one for each region"),
        ("workdir: {ref: main}", "url"),
        ("config: {kubernetes: {remote_identity: LOCAL_CREDENTIALS}}", "not supported"),
    ],
)
def test_refused_with_its_line(text, message):
    found = refusal(text)
    assert found.startswith("Line 1: ") and message in found
