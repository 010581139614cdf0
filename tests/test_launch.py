"""Launching from a notebook: bad input, reruns, interrupts, limits and packages."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from acc_jupyter import Unavailable, api, state
from acc_jupyter.providers import boot
from acc_jupyter.providers.base import Condition, Offer
from acc_jupyter.providers.sim import Sim
from acc_jupyter.remote import processes
from acc_jupyter.remote.supervisor import activity
from tests.notebook import Notebook
from tests.support import acc, need, runtime_processes, wait_for


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with Notebook(folder := tmp_path_factory.mktemp("idle"), ACC_HOME=str(folder / "home")) as notebook:
        yield notebook
        assert not list(folder.glob("home/clusters/*")) + list(folder.glob("home/hosts/*"))


@pytest.fixture
def nb(acc_home, tmp_path):
    with Notebook(tmp_path, MY_TOKEN="planted-secret-value") as notebook:
        yield notebook


def assert_nothing_left(record):
    assert processes.find(record.id) == []
    assert not record.site.ray_folder.exists()
    assert state.names() == []
    assert list(state.folder("hosts").iterdir()) == []


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("%%acc_launch\naccelerators: [v5e-4\ninfra: sim", "line 2"),
        ("%%acc_launch\nimport jax\nprint(jax.devices())", "%%acc_run"),
        ("%%acc_launch\ninfra: sim\nacelerators: v5e-4", "Did you mean 'accelerators'?"),
        ("%%acc_launch\naccelerators: tpu-v6f-16", "Did you mean"),
        ("%%acc_launch\naccelerators: v6e-16\ntopology: 3x5", "3x5"),
        ("%%acc_launch\ninfra: sin", "Did you mean 'sim'?"),
        ("%%acc_launch\naccelerators: v5p-12288\ninfra: sim", "simulating 1536 hosts needs about"),
        ("%%acc_launch\naccelerators: v6e-16", "`infra: sim`"),
        ("%%acc_launch\ninfra: local\nimage_id: docker:python", "cannot honour `image_id`"),
        ("%%acc_launch --dryrun\ninfra: sim", "Did you mean '--dry-run'?"),
        ("%%acc_launch 'open\ninfra: sim", "no closing quotation"),
        ("%acc_launch -f missing.yaml", "missing.yaml"),
        ("%%acc_launch ../up\ninfra: sim", "cannot name a cluster"),
        ("%%acc_run\n1", "no current cluster"),
        ("%acc_attach nobody", "no cluster called nobody"),
        ("%acc_down one --all", "give one of them"),
        ("%acc_launch --env TAG=run#3 --infra sin  # a comment's end", "Did you mean 'sim'?"),
        ("%acc_down nobody", "no cluster called nobody"),
    ],
)
def test_bad_input_is_one_short_error_with_the_next_step(idle, cell, cause):
    error = idle.fail(cell).error
    assert cause.lower() in error.lower()
    assert error.count("\nNext: ") == 1 and len(error.splitlines()) <= 4


def test_looking_shows_html_and_text_and_reserves_nothing(idle):
    for cell, fact in {
        "%acc_check": "sim",
        "%acc_avail inferentia --infra sim": "Inferentia2",
        "%%acc_launch --dry-run --gpus v5e-16\ninfra: sim\naccelerators: l4": "tpu-v5e-16",
        "%acc_status": "No clusters",
    }.items():
        data = idle.run(cell).of("execute_result")[0]["data"]
        assert fact in data["text/plain"] and fact in data["text/html"]


def test_loading_the_extension_imports_nothing_heavy(tmp_path):
    with Notebook(tmp_path) as notebook:
        assert (
            notebook.value("{'ray', 'jax', 'kubernetes', 'boto3', 'numpy', 'yaml'} & set(__import__('sys').modules)")
            == set()
        )


def test_an_interrupted_launch_leaves_nothing_and_spares_the_others(nb):
    other = api.launch(name="other", infra="local", framework="none", ray=False)
    other.run("x = 1")
    nb.interrupt_after("%%acc_launch doomed\ninfra: sim\naccelerators: v4-16\nsetup: echo begun; sleep 600", "begun")
    assert state.names() == ["other"]
    assert [path.name for path in state.folder("hosts").iterdir()] == [other.record.id]
    assert other.pull("x") == 1
    other.down()
    assert_nothing_left(other.record)


def test_a_ray_of_the_users_own_is_left_alone(nb):
    nb.run(
        "import os, tempfile\nos.environ.update(HOME=tempfile.mkdtemp(), RAY_USAGE_STATS_ENABLED='0', RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER='0')\n"
        "open(os.path.expanduser('~/ray_bootstrap_config.yaml'), 'w').write('{}')\n"
        "import ray\nray.init(num_cpus=1, include_dashboard=False, resources={'mine': 1}, _temp_dir=os.environ['HOME'])\nkept = ray.put(5)"
    )
    try:
        assert "left alone" in nb.run("%%acc_launch\ninfra: local\nframework: none").stderr
        assert nb.remote("import sys; 'jax' in sys.modules").result == "False"
        nb.run("%acc_down")
        assert nb.value("(ray.get(kept), ray.cluster_resources()['mine'])") == (5, 1)
    finally:
        nb.run("ray.shutdown()")


def test_after_the_kernel_is_killed_autostop_frees_everything_but_not_while_there_is_work(nb, tmp_path):
    nb.run(
        f"%%acc_launch orphan\ninfra: sim\naccelerators: v4-16\nframework: none\nautostop: {{idle_minutes: 4s, hook: echo bye >> {tmp_path}/hook}}"
    )
    record = state.load("orphan")
    nb.remote("import time; time.sleep(7)")
    nb.run("import ray, time; ray.get(ray.remote(lambda: time.sleep(7)).remote())")
    spin = f"import time\nend = time.time() + 8\nwhile time.time() < end: pass\nopen('{tmp_path}/spun', 'w')"
    nb.remote(f"import subprocess, sys\nsubprocess.Popen([sys.executable, '-c', {spin!r}]);", "--hosts 1")
    nb.kill()
    wait_for(lambda: not processes.find(record.id))
    assert (tmp_path / "spun").exists()
    assert (tmp_path / "hook").read_text() == "bye\nbye\n"
    assert [path.name for path in state.folder("hosts").rglob("*") if path.is_file()] == ["ended", "ended"]
    status = acc("status", "--json")
    assert json.loads(status.stdout) == [] and "`autostop` ended it after 4s idle" in status.stderr
    assert_nothing_left(record)


def test_a_time_limit_warns_can_be_extended_and_ends_a_busy_cluster(nb):
    nb.run("%%acc_launch capped\ninfra: local\nframework: none\ntime_limit: 1h")
    nb.run("%acc_extend 1h")
    runtime_processes(api.get("capped"), "hub.main")[0].kill()
    status = api.get("capped").status()
    assert 7000 < status.time_left_s <= 7200 and 7000 < status.idle_left_s <= 7200
    api.down("capped")
    nb.run("%%acc_launch capped\ninfra: local\nframework: none\ntime_limit: 20s")
    cell = nb.fail("%%acc_run\nwhile True: pass")
    assert "`time_limit` ends this cluster in" in cell.stderr
    assert "`time_limit` ran out" in cell.error
    assert nb.fail("%%acc_run\n1").ename == "NoCluster"


def wheel(folder, version):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"tiny-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr("tiny.py", f"__version__ = '{version}'")
        info = f"tiny-{version}.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", f"tiny.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")


def test_a_rerun_applies_changes_and_names_those_that_need_a_restart(nb, tmp_path, acc_home):
    def launch(version, envs, extra=""):
        pip = f"['--no-index', '--find-links {tmp_path}/wheels', 'tiny=={version}']"
        return f"%%acc_launch again\ninfra: local\npip: {pip}\nenvs: {envs}\nsecrets: [MY_TOKEN]\nsetup: set -x; echo $MY_TOKEN >/dev/null\n{extra}"

    for version in ("1.0", "2.0"):
        wheel(tmp_path / "wheels", version)
    assert "+ echo ********" in nb.run(launch("1.0", "{A: one}")).stderr
    show = "import os, tiny\nprint(tiny.__version__, os.environ.get('A'), os.environ['MY_TOKEN'], len(os.environ['MY_TOKEN']))"
    assert nb.remote(show).stdout == "1.0 one ******** 20\n"
    assert (
        "planted"
        not in nb.remote("os.environ['MY_TOKEN']").result + nb.fail("%%acc_run\nint(os.environ['MY_TOKEN'])").error
    )
    assert nb.run(launch("1.0", "{A: two}")).stderr == ""
    assert nb.remote(show).stdout == "1.0 two ******** 20\n"
    notice = nb.run(launch("2.0", "{XLA_FLAGS: --xla_force_host_platform_device_count=3}")).stderr
    assert "XLA_FLAGS, tiny 2.0 (1.0 is loaded) until %acc_restart" in notice
    assert "cannot see JAX_ENABLE_X64" in nb.remote("os.environ['JAX_ENABLE_X64'] = '1'").stderr

    assert "accelerators is CPU, and the spec asks for L4:1" in nb.fail(launch("2.0", "{}", "accelerators: l4")).error
    assert "pip failed" in nb.fail(launch("3.0", "{}")).error
    assert nb.remote(show).stdout == "1.0 None ******** 20\n"
    nb.run("%acc_restart")
    assert nb.remote(show + "\nimport jax; print(jax.device_count())").stdout == "2.0 None ******** 20\n3\n"
    assert nb.fail("import tiny").ename == "ModuleNotFoundError"
    files = [path for path in acc_home.rglob("*") if path.is_file() and not path.is_symlink()]
    assert len(files) > 50 and [path for path in files if b"planted-secret" in path.read_bytes()] == []


def test_a_launch_that_does_not_wait_is_finished_by_its_first_cell(nb):
    nb.run("%%acc_launch --no-wait\ninfra: sim\naccelerators: Inferentia2:2")
    assert nb.remote("import jax; jax.device_count()").result == "4"
    resources = nb.value("__import__('ray').cluster_resources()")
    assert resources["neuron_cores"] == 4 and "GPU" not in resources


def test_too_few_devices_fail_the_launch_with_expected_against_found(acc_home):
    with pytest.raises(api.AccError, match=r"Expected 4 simulated device\(s\) here .*jax .*jaxlib .* found 1 cpu"):
        api.launch(infra="sim", accelerators="v5e-4", envs={"JAX_NUM_CPU_DEVICES": "1"})
    assert state.names() == []


def test_a_backend_that_fails_on_one_host_is_named_with_its_versions(acc_home):
    break_one = (
        'if [ "$SKYPILOT_SETUP_NODE_RANK" = 1 ]; then site=$(python -c "import site; print(site.getsitepackages()[0])"); '
        "echo \"import os; os.environ['JAX_PLATFORMS'] = 'tpu'\" > $site/broken.pth; fi"
    )
    with pytest.raises(api.AccError, match=r"On host 0: JAX \(jax .*jaxlib .*could not start"):
        api.launch(infra="sim", accelerators="v4-16", setup=break_one)
    assert state.names() == []


def test_a_host_that_never_joins_is_named(acc_home, monkeypatch):
    real = boot.boot_command
    monkeypatch.setattr(boot, "boot_command", lambda folder: ["sleep", "600"] if folder.endswith("2") else real(folder))
    with pytest.raises(api.AccError, match="Rank 2 of partial did not join"):
        api.launch(name="partial", infra="sim", accelerators="v6e-16", timeout="10s")
    assert state.names() == []


@pytest.mark.parametrize(("file", "wanted"), [("python-version", "3.99"), ("requirements.txt", "ray==1.0.0")])
def test_a_host_that_cannot_get_the_notebooks_versions_fails_early_with_both(acc_home, monkeypatch, file, wanted):
    real = boot.files
    monkeypatch.setattr(boot, "files", lambda site: real(site) | {file: f"{wanted}\n".encode()})
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")  # noqa: PTH120
    monkeypatch.setenv("UV_OFFLINE", "1")
    with pytest.raises(
        api.AccError, match=rf"(?s)The notebook has .*{wanted}.* is Python 3.\d+ with Ray 2.*Use an image"
    ):
        api.launch(infra="local")
    assert state.names() == []


def test_a_restart_frees_the_device_first_and_a_holder_that_is_not_ours_is_named(acc_home, tmp_path, monkeypatch):
    device = tmp_path / "accel0"
    take = f"import fcntl\nfcntl.flock(device := open('{device}', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    cluster = api.launch(infra="local", framework="none", ray=False)
    cluster.run(
        f"{take}\nimport signal, subprocess\nsignal.signal(15, signal.SIG_IGN)\nsubprocess.Popen(['sleep', '600'], stdin=device);"
    )
    cluster.restart()
    cluster.run(take)
    cluster.down()
    need(sys.platform == "linux", "hosts with devices run Linux")
    monkeypatch.setitem(activity._DEVICE_FILES, "cpu", (str(device),))
    with device.open():
        (holder,) = activity.device_holders(cluster.record.site)
    assert f"pid {os.getpid()}," in holder


def test_with_releases_only_what_it_created(acc_home):
    spec = {"name": "kept", "infra": "local", "framework": "none", "python": sys.executable}
    with api.launch(spec, ray=False) as outer:
        with api.launch(spec, ray=False), api.current():
            pass
        with pytest.raises(api.SpecError, match="cannot be sent"):
            outer.run("\udc80")
        assert outer.run("print(1)", quiet=True).stdout == ["1\n"]
    assert_nothing_left(outer.record)


def test_the_lease_ends_a_host_whose_boot_hangs(tmp_path):
    hanging = ["sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 600"]
    subprocess.run(["sh", "-c", boot.LEASE, "lease", tmp_path, "1", *hanging], check=True)
    os.kill(int((tmp_path / "pid").read_text()), 9)
    assert "lease ran out" in (tmp_path / "ended").read_text()


def test_a_launch_that_does_not_wait_still_moves_on_after_a_stock_out(acc_home, monkeypatch):
    inspect = Sim.inspect

    def sold_out_at_first(self, record):
        stock_out = Unavailable("Sold out.", "wait.")
        return Condition("failed", stock_out.cause, stock_out) if record.price == 1 else inspect(self, record)

    monkeypatch.setattr(Sim, "inspect", sold_out_at_first)
    monkeypatch.setattr(Sim, "offers", lambda _, spec, wanted, place: [
        Offer("sim", wanted, "free", price=price, place={"zone": str(price)}) for price in (1, 2)
    ])  # fmt: skip
    cluster = api.launch(name="later", infra="sim", framework="none", wait=False, ray=False)
    assert cluster.run("print(1)").stdout == ["1\n"] and cluster.record.price == 2
    assert [folder.name for folder in (acc_home / "hosts").iterdir()] == [state.load("later").id]


def test_a_launch_that_was_killed_halfway_through_creating_is_finished_by_the_next(acc_home):
    keys = {"name": "half", "infra": "sim", "num_nodes": 2, "framework": "none", "ray": False}
    dying = f"""import os, subprocess, acc_jupyter
run = subprocess.run
subprocess.run = lambda *words, **options: (run(*words, **options), "ACC_RANK" in options.get("env", ()) and os._exit(9))
acc_jupyter.launch(**{keys})"""
    assert subprocess.run([sys.executable, "-c", dying]).returncode == 9
    half_made = state.load("half")
    assert processes.find(half_made.id)
    assert api.launch(**keys, timeout=60).run("print(1)").stdout == ["1\n"] * 2
    assert state.load("half").id == half_made.id and not state.load("half").creating
