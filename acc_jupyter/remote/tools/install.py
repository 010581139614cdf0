"""Installs one program from conda-forge, or uv from the package index. Each shim runs this when it is first called."""

import asyncio
import fcntl
import os
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path
from typing import Any

RATTLER = "py-rattler>=0.28,<0.29"
_USERS_SETTINGS = ("~/.config/conda/.condarc", "~/.conda/.condarc", "~/.condarc")
_NEEDED_FOR_MIRRORS = (".netrc", ".pip", ".config/pip", ".config/uv")


def prefix(tools: Path, name: str) -> Path:
    return tools / "installed" / name


def entry_point(tools: Path, name: str) -> Path:
    """conda's has a name that an update of conda leaves alone."""
    return prefix(tools, name) / "bin" / ("confined-conda" if name == "conda" else name)


def receipt(tools: Path, name: str) -> Path:
    return prefix(tools, name) / "complete"


def _pip(requirement: str, target: Path) -> None:
    options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-cache-dir", "--upgrade"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", str(target), requirement]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"pip could not install {requirement}: {done.stderr.strip()[-600:]}")


def _users_settings() -> dict[str, Any]:
    import yaml

    settings: dict[str, Any] = {}
    for name in ("/etc/conda/.condarc", *_USERS_SETTINGS, os.environ.get("CONDARC", "")):
        if (path := Path(name).expanduser()).is_file():
            settings |= yaml.safe_load(path.read_text()) or {}
    return {key: value for key, value in settings.items() if key not in ("envs_dirs", "pkgs_dirs", "root_prefix")}


def _channels(settings: dict[str, Any]) -> list[str]:
    """conda-forge, wherever conda's own settings say that it is."""
    named = os.environ.get("CONDA_CHANNELS", "").split(",") + (settings.get("channels") or [])
    if addresses := [each.strip() for each in named if "://" in each and "conda-forge" in each]:
        return addresses[:1]
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    if mirror := (settings.get("custom_channels") or {}).get("conda-forge") or alias:
        return [f"{mirror.rstrip('/')}/conda-forge"]
    return [each.strip() for each in os.environ.get("CONDA_CHANNELS", "").split(",") if "://" in each] or [
        "conda-forge"
    ]


async def _from_conda_forge(tools: Path, name: str) -> None:
    library, cache = tools / "rattler", tools / "cache"
    if not (library / "complete").exists():
        _pip(RATTLER, library)
        (library / "complete").touch()
    sys.path.insert(0, str(library))
    import rattler
    from pip._vendor import certifi

    if not ssl.get_default_verify_paths().cafile and sys.platform == "linux":  # as in a slim image
        os.environ["SSL_CERT_FILE"] = certifi.where()

    records = await rattler.solve(
        _channels(_users_settings()),
        [name],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix(tools, name), cache_dir=cache / "packages", show_progress=False)


def _confine_conda(tools: Path) -> None:
    """It gets a home of its own. With the user's, `conda create -n NAME` would replace their environment NAME."""
    import yaml

    root, home = prefix(tools, "conda"), tools / "conda-home"
    (home / ".config").mkdir(parents=True, exist_ok=True)
    (home / ".condarc").write_text(yaml.safe_dump(_users_settings()))
    (root / ".condarc").write_text("channels: [conda-forge]\n")
    for name in _NEEDED_FOR_MIRRORS:
        if (Path.home() / name).exists() and not (home / name).is_symlink():
            (home / name).symlink_to(Path.home() / name)
    script = f"""#!/bin/sh
[ "${{1-}}" != init ] || exit 0  # It is not needed, and would replace this script.
unset CONDARC CONDA_ENVS_PATH CONDA_ENVS_DIRS CONDA_PKGS_DIRS
if [ "${{1-}}" != run ]; then
  unset XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME
  export HOME={shlex.quote(str(home))}
fi
exec {shlex.quote(str(root / "bin" / "python"))} -I -m conda "$@"
"""
    for program in (entry_point(tools, "conda"), root / "bin" / "conda", root / "condabin" / "conda"):
        program.unlink(missing_ok=True)
        program.write_text(script)
        program.chmod(0o755)


def _install(tools: Path, name: str) -> None:
    print(f"acc: installing {name}", file=sys.stderr)
    shutil.rmtree(prefix(tools, name), ignore_errors=True)
    if name == "uv":
        _pip(name, prefix(tools, name))
    else:
        asyncio.run(_from_conda_forge(tools, name))
    if name == "conda":
        _confine_conda(tools)
    receipt(tools, name).touch()


def main(folder: str, name: str) -> None:
    tools, status = Path(folder) / "tools", 0
    with (tools / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not receipt(tools, name).exists():
                _install(tools, name)
        except Exception as error:
            advice = "It needs PyPI and conda-forge, or mirrors in envs: PIP_INDEX_URL, CONDA_CHANNEL_ALIAS."
            print(f"acc: {name} could not be installed: {error}\n{advice}", file=sys.stderr)
            status = 1
    os._exit(status)  # rattler's threads now and then abort an interpreter that is shutting down
