import pytest

from acc_jupyter.errors import SpecError
from acc_jupyter.spec import Aws, Config, Gcp, Kubernetes, load, read_config

CONFIG = """\
version: 1
infra: [GCP/us-east5, ssh/lab]
kubernetes:
  namespace: team
  queue: batch
  kuberay: true
  pod_config: {spec: {hostIPC: true, priority: 1}}
gcp: {project: 0123}
ssh:
  lab: [a, me@b]
"""


@pytest.fixture
def config_from(tmp_path):
    def write_and_read(text):
        (tmp_path / "config.yaml").write_text(text)
        return read_config(tmp_path / "config.yaml")

    return write_and_read


def test_no_file_and_an_empty_one_give_the_defaults(tmp_path, config_from):
    assert read_config(tmp_path / "config.yaml") == config_from("") == Config()


def test_a_config_file(config_from):
    config = config_from(CONFIG)
    assert [str(infra) for infra in config.infra] == ["gcp/us-east5", "ssh/lab"]
    assert config.ssh == {"lab": ("a", "me@b")}


def test_the_spec_wins_over_the_config(config_from):
    spec = load("kubernetes: {queue: urgent, kuberay: false, pod_config: {spec: {priority: 2}}}")
    spec = spec.with_defaults(config_from(CONFIG))
    pod_config = {"spec": {"hostIPC": True, "priority": 2}}
    assert spec.kubernetes == Kubernetes(namespace="team", queue="urgent", kuberay=False, pod_config=pod_config)
    assert (spec.gcp, spec.aws) == (Gcp(project="0123"), Aws())
    assert spec.stated() == {"kubernetes"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("novelty: 1\nversion: 2", "line 2: This config file is version 2"),
        ("kubernets: {}", "in the config file. Did you mean 'kubernetes'"),
        ("ssh: {lab: []}", "one or more hosts"),
        ("ssh: {lab: [a, a]}", "each once"),
        ("ssh:\n  lab: a, b", "not a host"),
        ("ssh: {lab: [-v]}", "not a host"),
    ],
)
def test_a_bad_config_file(config_from, text, message):
    with pytest.raises(SpecError, match=message):
        config_from(text)
