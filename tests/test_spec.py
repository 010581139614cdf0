"""What each key of a spec means."""

import datetime
from pathlib import Path

import msgspec
import pytest

from acc_jupyter.errors import SpecError
from acc_jupyter.spec import Autostop, FileMount, Infra, Spec, load

TASK = """\
name: Train
resources:
  accelerators: tpu-v2-8
  accelerator_args: {runtime_version: tpu-vm-base, tpu_vm: True}
  cloud: GCP
  zone: us-central1-b
  cpus: 8+
  memory: 32GB+
  disk_size: 1TB
  disk_tier: best
  use_spot: yes
  labels: {run: "${BUCKET}"}
  autostop: {idle_minutes: 10, down: true, hook: "sync ${HOME}"}
num_nodes: 2
envs: {BUCKET: results}
secrets: {TOKEN: hunter2}
workdir: .
file_mounts:
  /out: {name: $BUCKET, store: GCS}
  /data: s3://corpus/${BUCKET}
  ~/code: .
volumes: {/scratch: my-claim}
setup: echo ${UNSET}
run: |
  python train.py $BUCKET
config:
  kubernetes: {kueue: {local_queue_name: research}, pod_config: {spec: {hostIPC: true}}}
time_limit: 1h30m
budget: $50
"""


def places(spec):
    return [(resources.shape.label, str(resources.infra)) for resources in spec.alternatives]


def refusal(source, **options):
    with pytest.raises(SpecError) as caught:
        load(source, **options)
    assert caught.value.__context__ is None
    return str(caught.value)


@pytest.mark.parametrize("source", [None, "", "# nothing\n", "---\n", {}, "resources:\nenvs:\npip:\n"])
def test_an_empty_spec_is_one_cpu_machine(source):
    spec = load(source)
    assert places(spec) == [("CPU", "None")]
    assert (spec.num_nodes, spec.framework, spec.autostop.idle_s, spec.stated()) == (1, "jax", 3600, set())


def test_a_skypilot_task():
    spec = load(TASK)
    (resources,) = spec.alternatives
    assert places(spec) == [("tpu-v2-8", "gcp/us-central1/us-central1-b")]
    assert (resources.cpus, resources.memory_gib, resources.disk_gib) == (8, 32, 1024)
    assert (resources.use_spot, resources.runtime_version, resources.labels) == (
        True,
        "tpu-vm-base",
        {"run": "results"},
    )
    assert (spec.name, spec.num_nodes, spec.time_limit_s, spec.budget) == ("train", 2, 5400, 50)
    assert spec.autostop == Autostop(idle_s=600, down=True, hook="sync ${HOME}")
    assert (spec.workdir, spec.volumes) == (Path.cwd(), {"/scratch": "my-claim"})
    assert spec.file_mounts == {
        "/out": FileMount(name="results", store="gcs", mode="mount"),
        "/data": FileMount(sources=("s3://corpus/results",), store="s3", mode="copy"),
        "~/code": FileMount(sources=(str(Path.cwd()),)),
    }
    assert (spec.setup, spec.run) == ("echo ${UNSET}", "python train.py $BUCKET\n")
    assert (spec.kubernetes.queue, spec.kubernetes.pod_config) == ("research", {"spec": {"hostIPC": True}})
    assert spec.notices == ("disk_tier is ignored: the infra's default disk type is used.",)


def test_stated_names_only_what_differs_from_the_default():
    spec = load(
        "use_spot: false\nnum_nodes: 1\nmemory: 8\nrun: ls\nkubernetes: {queue: q}\nany_of: [{}, {image_id: x}]"
    )
    assert spec.stated() == {"memory", "run", "kubernetes", "image_id"}


@pytest.mark.parametrize("source", [TASK, load(TASK)], ids=["text", "spec"])
def test_overrides_apply_before_anything_is_inferred(source):
    overrides = {"accelerators": "tpu-v5-lite-podslice:4", "infra": "k8s", "autostop": 5, "name": None}
    spec = load(source, overrides=overrides | {"envs": {"MORE": "${KEPT}"}})
    assert places(spec) == [("tpu-v5e-4", "k8s")]
    assert (spec.name, spec.alternatives[0].runtime_version) == ("train", None)
    assert spec.autostop == Autostop(idle_s=300, down=True, hook="sync ${HOME}")
    assert spec.envs == {"BUCKET": "results", "MORE": "${KEPT}"}


def test_overrides_reach_every_alternative_and_excuse_what_they_replace():
    text = "accelerators: ${UNSET}\ntopology: 9x9\nany_of: [{region: us-east-1}, {infra: gcp, use_spot: true}]"
    assert places(load(text, overrides={"accelerators": "L4", "infra": "sim", "use_spot": False})) == [("L4:1", "sim")]


@pytest.mark.parametrize("text", [TASK, "accelerators: [gpu/Z9, v6e-8]", "accelerators: v6e-8\nautostop: false"])
def test_an_override_leaves_the_rest_of_a_spec_alone(text):
    assert load(load(text), overrides={"name": "other"}) == load(text).but(name="other")


def test_sim_implies_simulate_but_does_not_pass_it_on():
    assert load("infra: sim").simulate
    assert not load(load("infra: sim"), overrides={"infra": "gcp"}).simulate
    assert not load("any_of: [{infra: sim}, {infra: local}]").simulate


@pytest.mark.parametrize(
    ("text", "expected", "ordered"),
    [
        ("accelerators: {A100: 4}", [("A100:4", "None")], False),
        ("accelerators: [H100:8, l4]", [("H100:8", "None"), ("L4:1", "None")], True),
        ("accelerators: {'H100:8', L4}", [("H100:8", "None"), ("L4:1", "None")], False),
        ("accelerators: L4\nordered: [{infra: k8s}, {infra: aws}]", [("L4:1", "k8s"), ("L4:1", "aws")], True),
        ("cloud: aws\nany_of: [{region: us-east-1}, {infra: k8s}]", [("CPU", "aws/us-east-1"), ("CPU", "k8s")], False),
        ("zone: us-east-1a", [("CPU", "aws/us-east-1/us-east-1a")], False),
        ("cloud: kubernetes\nregion: Prod", [("CPU", "k8s/Prod")], False),
    ],
)
def test_alternatives(text, expected, ordered):
    spec = load(text)
    assert (places(spec), spec.ordered) == (expected, ordered)


@pytest.mark.parametrize(
    ("text", "kind", "place"),
    [
        ("Kubernetes/arn:aws:eks:cluster/Prod", "k8s", "arn:aws:eks:cluster/Prod"),
        ("GCP/*/US-east5-b", "gcp", "us-east5/us-east5-b"),
        (" aws / us-east-1 / ", "aws", "us-east-1"),
        ("acme", "acme", ""),
    ],
)
def test_infra(text, kind, place):
    assert Infra.parse(text) == Infra(kind=kind, place=place)


@pytest.mark.parametrize(("text", "idle_s"), [("10", 600), ("1", 60), ("30s", 30), ("off", None), ("true", 3600)])
def test_autostop(text, idle_s):
    assert load(f"autostop: {text}").autostop.idle_s == idle_s


def test_a_job_may_end_its_cluster_at_once():
    assert load("run: ls\nautostop: 0").autostop.idle_s == 0


def test_python_values(tmp_path):
    spec = load({"workdir": tmp_path, "envs": {"N": 3}, "time_limit": datetime.timedelta(hours=2), "pip": ("flax",)})
    assert (spec.workdir, spec.envs, spec.time_limit_s, spec.pip) == (tmp_path, {"N": "3"}, 7200, ("flax",))
    assert Spec.from_json(spec.to_json()) == spec
    assert refusal({"num_nodes": object()}).startswith("num_nodes cannot be a object")


def test_pip_lines():
    text = "pip: |\n  jax[tpu] >=0.9,<1  # why\n\n  -r more.txt\n  -e .\n  --pre\n  git+https://example.org/x#egg=x"
    assert load(text).pip == ("jax[tpu] >=0.9,<1", "-r more.txt", "-e .", "--pre", "git+https://example.org/x#egg=x")


def test_variables_come_from_envs_then_the_notebook_then_the_environment(monkeypatch):
    for name in "ABC":
        monkeypatch.setenv(name, "environ")
    text = "name: ${A}-$B-${C}-${D:-x}\nenvs:\n  E: ${A} $A $${A}\n  A: envs\n  C: ${C}2"
    spec = load(text, variables={"A": "notebook", "B": 7})
    assert (spec.name, spec.envs["E"]) == ("envs-7-environ2-x", "envs $A ${A}")


def test_an_unknown_variable_is_reported_with_its_line():
    message = refusal("\nnum_nodes: ${nodse}", variables={"nodes": 2})
    assert message.startswith("Line 2: ${nodse} is not defined. Did you mean 'nodes'?")


@pytest.mark.parametrize("entry", ["[TOKEN]", "{TOKEN: null}", "{TOKEN: hunter2}", "{TOKEN: '${token}'}"])
def test_secrets_are_read_and_never_shown(entry, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    spec = load(f"secrets: {entry}\npip: -i https://${{TOKEN}}@example.org", variables={"token": "hunter2"})
    assert spec.secrets["TOKEN"].get_secret_value() == "hunter2"
    assert spec.pip == ("-i https://${TOKEN}@example.org",)
    assert "hunter2" not in f"{spec!r} {spec} {spec.fields()} {spec.to_json()}"
    with pytest.raises(TypeError):
        msgspec.json.encode(spec)


@pytest.mark.parametrize(
    "text",
    [
        "secrets: [TOKEN=hunter2]",
        "secrets: [hunter2]",
        "secrets:\n  TOKEN:hunter2",
        "secrets:\nTOKEN:hunter2\nname: x",
        "secrets:\n  TOKEN: *hunter2",
        "secrets:\n  TOKEN: !hunter2",
        "secrets:\n  TOKEN: 'hunter2",
        "secrets:\n  TOKEN: [hunter2]",
        "secrets: {TOKEN: hunter2}\nname: ${TOKEN}",
        "secrets: {TOKEN: hunter2}\nenvs: {COPY: '${TOKEN}'}",
        "secrets: {TOKEN: hunter2}\nenvs: {TOKEN: hunter2}",
    ],
)
def test_no_error_shows_a_secret(text):
    assert "hunter2" not in refusal(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("acelerators: L4", "Did you mean 'accelerators'?"),
        ("kubernetes: {namespce: x}", "in kubernetes. Did you mean 'namespace'?"),
        ("accelerators: H1000", "Did you mean 'H100'?"),
        ("topology: 2x8\naccelerators: v6e-16", "No v6e slice has topology 2x8"),
        ("accelerator_args: {multi_host: true}\naccelerators: v6e-4", "always has one host"),
        ("accelerator_args: {tpu_vm: false}", "TPU VMs"),
        ("framework: jx", "Did you mean 'jax'?"),
        ("use_spot: ture", "Did you mean 'true'?"),
        ("num_nodes: 0", "whole number"),
        ("num_nodes: 0x4", "whole number"),
        ("cpus: nan", "a number above 0"),
        ("memory: 4x", "a size"),
        ("budget: 1,000", "without separators"),
        ("time_limit: 8", "no unit"),
        ("time_limit: 1:30", "1h30m or 1m30s"),
        ("autostop: 0", "at once"),
        ("autostop: {wait_for: none}", "time_limit"),
        ("name: my run", "cannot name a cluster"),
        ("name: " + "a" * 41, "at most 40"),
        ("workdir: ./absent", "No such file"),
        (f"workdir: {__file__}", "is a file"),
        ("file_mounts: {/data: 'r2://bucket'}", "gs://BUCKET"),
        ("file_mounts: {/data: {source: .}}", "only through a bucket"),
        ("volumes: {data: claim}", "absolute mount path"),
        ("pip: flax optax", "not a requirement"),
        ("pip: [jax>=0.9,<1]", "quote those with a comma"),
        ("pip: requirements.txt", "-r requirements.txt"),
        ("pip: --index-ur x", "Did you mean '--index-url'?"),
        ("setup: [a, b]", "one shell script"),
        ("envs: {MY-NAME: x}", "'MY-NAME' in envs"),
        ("envs: {A: null}", "--env A=VALUE"),
        ("secrets: [ACC_TEST_UNSET]", "ACC_TEST_UNSET is not set"),
        ("service: {replicas: 2}", "nothing here serves replicas"),
        ("config: {docker: {run_options: x}}", "config.docker.run_options is not supported"),
        ("cloud: gcp\ninfra: aws", "both given"),
        ("region: us-west4\ninfra: gcp/us-east5", "already names a place"),
        ("infra: gcp.", "not an infra"),
        ("region: mars", "which cloud"),
        ("any_of: []", "from 1 to 100"),
        ("ordered: [{}]\nany_of: [{}]", "both given"),
        ("resources: {cpus: 1}\ncpus: 2", "both under resources and outside"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(text, message):
    found = refusal(f"\n{text}", first_line=2)
    assert found.startswith("Line 3: ")
    assert message in found
