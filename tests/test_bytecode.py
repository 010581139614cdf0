"""Hosts on this machine are given bytecode, and use it only while it is true to their source."""

import subprocess
import sys

from acc_jupyter import hardware
from acc_jupyter.protocol.site import Site
from acc_jupyter.providers import boot, bytecode


def test_a_host_compiles_only_what_differs_from_the_notebooks_code(tmp_path):
    files = boot.files(
        Site(
            id="0",
            name="any",
            shape=hardware.CPU,
            num_nodes=1,
            simulate=True,
            port=1,
            one_machine=True,
            idle_s=None,
            time_limit_s=None,
        )
    )
    files["code/acc_jupyter/units.py"] += b"\nprint('from another release')"
    for name, content in (files | bytecode.beside(files)).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-Bv", "-c", "import acc_jupyter.remote.hub.main"]
    done = subprocess.run(command, cwd=tmp_path / "code", capture_output=True, text=True, check=True)
    compiled = [line for line in done.stderr.splitlines() if line.startswith(f"# code object from {tmp_path}")]
    assert [line.rpartition("/")[2] for line in compiled] == ["__init__.py", "units.py"]
    assert done.stdout == "from another release\n"
