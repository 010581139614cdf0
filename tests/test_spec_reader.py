"""YAML as people write and save it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acc_jupyter.errors import SpecError
from acc_jupyter.spec import load
from tests import fuzz_spec

CLEAN = "accelerators: H100:8\ninfra: k8s\nframework: none\nsetup: |\n  echo é\n  ls\n"


@pytest.mark.parametrize(
    "source",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"# a comment\n---\n{CLEAN}---\n",
        "  Accelerators :  h100:8  # why\n  infra:\tKubernetes\n  framework: ' None'\n  setup: \"echo é\\nls\\n\"",
    ],
)
def test_saved_differently_reads_the_same(source):
    spec = load(source)
    assert spec == load(CLEAN)
    assert (spec.alternatives[0].shape.label, spec.framework, spec.setup) == ("H100:8", "none", "echo é\nls\n")


def test_anchors_and_merge_keys():
    spec = load("any_of:\n- &a {cpus: 1, memory: 1}\n- &b {cpus: 2, disk_size: 2}\n- {memory: 3, <<: [*a, *b]}")
    merged = spec.alternatives[2]
    assert (merged.cpus, merged.memory_gib, merged.disk_gib) == (1, 3, 2)


def test_scalars_are_typed_by_their_key():
    spec = load("python: 3.10\nnum_nodes: 010\nname: no\nenvs: {A: 1:30, B: 0x4, C: 010, NO: on, D: ''}")
    assert (spec.python, spec.num_nodes, spec.name) == ("3.10", 10, "no")
    assert spec.envs == {"A": "1:30", "B": "0x4", "C": "010", "NO": "on", "D": ""}


def test_pod_config_has_yamls_own_types():
    spec = load("kubernetes:\n  pod_config: {a: [1, '1', 0644, 1.5, true, null, 2027-01-02, 0x_, '${X}']}")
    assert spec.kubernetes.pod_config == {"a": [1, "1", 420, 1.5, True, None, "2027-01-02", "0x_", "${X}"]}


def test_what_a_pod_has_as_text_stays_as_written():
    pod = "{labels: {v: 3.10}, env: [{name: NO, value: 010}], args: [no, 1], at: 1:30, cpu: .inf, port: 80}"
    assert load(f"kubernetes: {{pod_config: {pod}}}").kubernetes.pod_config == {
        "labels": {"v": "3.10"},
        "env": [{"name": "NO", "value": "010"}],
        "args": ["no", "1"],
        "at": "1:30",
        "cpu": ".inf",
        "port": 80,
    }


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("import jax", 2, "%%acc_run"),
        ("infra: sim\n\nx = jax.devices()\nprint(x)", 4, "%%acc_run"),
        ("for i in range(3):\n    print(i)", 2, "%%acc_run"),
        ("infra:sim", 2, "no space after 'infra:'"),
        ("infra:sim\n\nname: x", 2, "no space after 'infra:'"),
        ("name: x\ninfra:sim\ncpus: 1", 3, "no space after 'infra:'"),
        ("resources:\n\tcpus: 1", 3, "tab"),
        ("setup: |\n  a\n\tb", 4, "tab"),
        ("cpus: 1\n\ncpus: 2", 4, "cpus is given twice, first on line 2"),
        ("cpus: 1\nCPUS: 2", 3, "given twice"),
        ("infra:\xa0sim\ncpus: 1", 2, "a special one"),
        ("```yaml\ncpus: 1\n```", 2, "Markdown fence"),
        ("- cpus: 1", 2, "Expected keys and values"),
        ("task.yaml", 2, "file's name"),
        ("pip: [flax\nname: x\ncpus: 1", 2, "close every bracket"),
        ("name: x\n  cpus: 1", 3, "check the indentation"),
        ("cpus: 1\n---\nname: y", 4, "second YAML document"),
        ("name: x\n---\nrun: a\n---\nrun: b", 4, "second YAML document"),
        ("name: !!python/name:os.system", 2, "tags"),
        ('config: {"a\\n\\e": b}', 2, r"config.a\n\x1b is not"),
        ("pip: &a [*a]", 2, "no complete anchor"),
        (b"name: x\nsetup: caf\xe9 au lait", 3, "UTF-8"),
    ],
)
def test_broken_yaml(text, line, message):
    with pytest.raises(SpecError) as caught:
        load(text, first_line=2)
    assert str(caught.value).startswith(f"Line {line}: ")
    assert message in str(caught.value)
    assert caught.value.__context__ is None


def test_a_file_is_named_in_its_errors(tmp_path):
    path = tmp_path / "task.yaml"
    with pytest.raises(SpecError, match=r"Cannot read .*task.yaml: No such file"):
        load(path)
    path.touch()
    with pytest.raises(SpecError, match=r"task.yaml is empty"):
        load(path)
    path.write_text("name: x\ncpus: many")
    with pytest.raises(SpecError, match=r"task.yaml, line 2: cpus"):
        load(path)


def chain(first, link, length):
    return "\n".join([first, *(link.format(n=n + 1, previous=n) for n in range(length))])


def cyclic():
    spec = {}
    spec["resources"] = spec
    return spec


EXCESSES = {
    "alias bomb": (chain("a0: &a0 [x]", "a{n}: &a{n} [*a{previous}, *a{previous}, *a{previous}]", 25), "20000 values"),
    "long aliases": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "1 MiB"),
    "deep aliases": (chain("a0: &a0 [x]", "a{n}: &a{n} [*a{previous}]", 100), "32 levels"),
    "deep brackets": ("[" * 500_000, "32 levels"),
    "huge": ("#" * 2**21, "larger than 1 MiB"),
    "variable bomb": (chain("envs:\n A0: xx", " A{n}: ${{A{previous}}}${{A{previous}}}", 60), "1 MiB"),
    "variable chain": (chain("envs:", " A{previous}: ${{A{n}}}", 2000), "32 levels"),
    "alternatives": (f"accelerators: [{'L4, ' * 5000}]", "100 alternatives"),
    "requirements": ("pip: |\n" + " a\n" * 300_000, "20000 lines"),
    "number": ({"cpus": 10**5000}, "too large"),
    "cycle": (cyclic(), "contain itself"),
}


@pytest.mark.timeout(10)
@pytest.mark.parametrize(("source", "limit"), EXCESSES.values(), ids=EXCESSES)
def test_excess_is_refused_at_once(source, limit):
    with pytest.raises(SpecError, match=limit):
        load(source)


keys = st.sampled_from(fuzz_spec.KEYS)
values = st.recursive(
    st.sampled_from(fuzz_spec.WORDS) | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(keys, inner, max_size=3).map(lambda d: "{" + ", ".join(f"{k}: {d[k]}" for k in d) + "}")
    ),
    max_leaves=5,
)
documents = st.dictionaries(keys, values, max_size=3).map(lambda d: "\n".join(f"{key}: {d[key]}" for key in d))


@st.composite
def damaged(draw):
    """A sound spec with one part replaced, which gets further into the reader than random text does."""
    text = draw(st.sampled_from(fuzz_spec.SEEDS))
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(values) + text[start + draw(st.integers(0, 10)) :]


@settings(max_examples=600)
@given(documents | damaged() | st.text() | st.binary())
def test_any_text_gives_a_spec_or_a_spec_error(source):
    fuzz_spec.check(source)


@pytest.mark.parametrize("seed", fuzz_spec.SEEDS, ids=range(len(fuzz_spec.SEEDS)))
def test_the_fuzzers_seeds_are_sound(seed):
    assert fuzz_spec.check(seed)
