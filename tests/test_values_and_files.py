"""Pushes, pulls, uploads, downloads and `workdir`."""

import os

import pytest

from acc_jupyter.link import index


@pytest.fixture
def nb(two_hosts):
    return two_hosts


def write(nb, name, text):
    (path := nb.folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def remote_files(nb):
    nb.remote(
        "import pathlib\nfiles = sorted(str(p) for p in pathlib.Path().rglob('*') if p.is_file() and 'pyc' not in str(p))"
    )
    return nb.pulled("files")


def test_values_go_there_and_back_unchanged(nb):
    nb.run(
        """import dataclasses, jax, jax.numpy as jnp, numpy as np, pandas as pd
@dataclasses.dataclass
class Settings:
    rate: float
def scaled(x): return x * settings.rate
settings = Settings(0.5)
arrays = {
    "half": jnp.arange(300_000, dtype=jnp.bfloat16), "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "strided": np.arange(10)[::3], "empty": np.zeros((0, 3)), "scalar": np.array(3), "dates": np.array(["2027-01-02"], "M8[D]"),
    "objects": np.array([None, "a"]), "records": np.array([(1, 2.5)], "i2,f4"), "weak": jnp.asarray(2.0),
}
key, frame = jax.random.key(7), pd.DataFrame({"a": np.arange(100_000), "b": "text"})
sent = arrays, key, frame
%acc_push arrays key frame settings scaled Settings"""
    )
    cell = nb.remote(
        "import jax\nprint(isinstance(arrays['half'], jax.Array), (arrays['half'] * arrays['weak']).dtype, scaled(4), Settings(1), jax.random.bits(key))"
    )
    assert cell.stdout == f"[hosts 0-1] True bfloat16 2.0 Settings(rate=1) {nb.value('int(jax.random.bits(key))')}\n"
    nb.run("%acc_pull arrays, key frame settings")
    assert (
        nb.value("[k for k, v in sent[0].items() if v.dtype != arrays[k].dtype or not np.array_equal(v, arrays[k])]")
        == []
    )
    assert (
        nb.value(
            "(bool(key == sent[1]), frame.equals(sent[2]), settings == Settings(0.5), arrays['half'].flags.writeable)"
        )
        == (True,) * 4
    )


def test_an_array_past_two_gibibytes(nb):
    nb.run("import numpy as np\nhuge = np.zeros(2**31 + 5, 'uint8')\nhuge[[0, -1]] = 3, 4")
    nb.remote("huge[-2] = 5", "--hosts 1 --in huge --out huge")
    assert nb.value("(len(huge), huge[[0, -2, -1]].tolist())") == (2**31 + 5, [3, 5, 4])
    nb.remote("del huge", "--hosts 1")
    nb.run("del huge")


def test_what_cannot_be_moved_is_named_and_changes_nothing(nb):
    nb.remote("kept, unsendable = 1, (i for i in [])")
    nb.run(
        "import socket, jax\nkept, unsendable = 2, socket.socket()\nwith jax.enable_x64(): precise = jax.numpy.ones(2, 'float64')"
    )
    assert "cannot be sent" in nb.fail("%acc_push kept unsendable").error
    assert "float64 would become float32" in nb.fail("%acc_push kept precise").error
    assert "unsendable cannot be sent" in nb.fail("%acc_pull kept unsendable").error
    assert "Did you mean 'kept'?" in nb.fail("%acc_pull kep").error
    assert "Did you mean 'kept'?" in nb.fail("%acc_push kep").error
    assert (nb.value("kept"), nb.pulled("kept")) == (2, 1)


def test_workdir_leaves_out_what_is_ignored_or_secret(nb):
    for name in (
        "a.py",
        "data/big.csv",
        "data/keep.csv",
        "sub/x.log",
        "sub/y.txt",
        "sky.bin",
        ".git/HEAD",
        ".env",
        "sub/id_rsa",
        "env/pyvenv.cfg",
    ):
        write(nb, name, "")
    write(nb, ".gitignore", "\ufeffdata/*\r\n!data/keep.csv\r\nbuild\\\r\n[z-a]\r\n")
    write(nb, "sub/.gitignore", "*.log")
    write(nb, ".skyignore", "/sky.bin\n.*ignore")
    write(nb, "checkpoint.bin", "")
    os.truncate(nb.folder / "checkpoint.bin", index.LARGEST_FILE + 1)
    assert "checkpoint.bin (100 MiB) is not kept in step: the limit" in nb.remote("pass").stderr
    assert remote_files(nb) == ["a.py", "data/keep.csv", "sub/y.txt"]
    (nb.folder / "sub" / "y.txt").unlink()
    assert remote_files(nb) == ["a.py", "data/keep.csv"]


MODEL = """import jax
RATE = {0}
def f(): return {0}
@jax.jit
def jitted(x): return x * {0}
class Model:
    def value(self): return {0}
"""


def test_an_edit_reaches_every_way_of_holding_the_old_code(nb):
    write(nb, "pkg/model.py", MODEL.format(1))
    write(nb, "pkg/user.py", "from .model import RATE, f\ndef g(): return RATE * f()")
    nb.remote(
        "import jax, pkg.model, pkg.user\nfrom pkg.model import RATE, Model, f, jitted as renamed\n"
        "model, held, outer, mine = Model(), [renamed], jax.jit(lambda x: x * f()), 1"
    )
    show = "print(pkg.model.f(), f(), RATE, renamed(1), held[0](1), outer(1), model.value(), pkg.user.g(), mine)"
    assert nb.remote(show).stdout == "[hosts 0-1] 1 1 1 1 1 1 1 1 1\n"
    for n in (2, 3):
        write(nb, "pkg/model.py", MODEL.format(n))
        assert nb.remote(show).stdout == f"[hosts 0-1] {f'{n} ' * 7}{n * n} 1\n"
    write(nb, "pkg/model.py", "def broken(")
    for _ in range(2):
        assert "SyntaxError" in nb.fail(f"%%acc_run\n{show}").error
    write(nb, "pkg/model.py", MODEL.format(4))
    assert nb.remote(show).stdout == "[hosts 0-1] 4 4 4 4 4 4 4 16 1\n"
    nb.run("%acc_restart")
    assert nb.remote("import pkg.model\npkg.model.f()").result == "4"


def test_sync_never_replaces_or_removes_what_a_host_wrote(nb):
    write(nb, "shared.txt", "mine")
    write(nb, "doomed.txt", "mine")
    nb.remote(
        "from pathlib import Path\nfor name in ('shared', 'doomed', 'result'): Path(f'{name}.txt').write_text('theirs')"
    )
    for name in ("shared", "result"):
        write(nb, f"{name}.txt", "edited")
    (nb.folder / "doomed.txt").unlink()
    show = "print(*(Path(f'{name}.txt').read_text() for name in ('shared', 'doomed', 'result')))"
    cell = nb.remote(show)
    assert cell.stdout == "[hosts 0-1] theirs theirs theirs\n"
    assert "shared.txt" in cell.stderr and "%acc_upload replaces it" in cell.stderr
    nb.run("%acc_upload shared.txt")
    write(nb, "shared.txt", "again")
    assert nb.remote(show).stdout == "[hosts 0-1] again theirs theirs\n"


def test_files_go_up_to_every_host_and_come_down(nb, tmp_path):
    (source := tmp_path / "a folder" / "inner").mkdir(parents=True)
    (source / "large.bin").write_bytes(content := os.urandom(3 << 20))
    (source / "run.sh").write_text("echo ran")
    (source / "run.sh").chmod(0o755)
    nb.run(f"%acc_upload '{source.parent}' up")
    assert (
        nb.remote("!up/inner/run.sh\nimport jax\nopen('up/me', 'w').write(str(jax.process_index()));").stdout
        == "[hosts 0-1] ran\n"
    )
    nb.run(
        f"%acc_download up {tmp_path}/down\n%acc_download up/me {tmp_path}/each --hosts all\n%acc_download up/me {tmp_path}"
    )
    assert (tmp_path / "down/inner/large.bin").read_bytes() == content
    assert [(tmp_path / name).read_text() for name in ("down/me", "me", "each/host-0/me", "each/host-1/me")] == [
        "0",
        "0",
        "0",
        "1",
    ]
    assert "no file or folder" in nb.fail("%acc_download missing").error
    assert "no file or folder" in nb.fail("%acc_upload missing").error
