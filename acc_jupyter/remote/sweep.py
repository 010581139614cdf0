"""The last step on a machine that outlives the cluster: leave nothing but the reason why it ended."""

import os
import shutil

from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from acc_jupyter.remote.host import Host


def main(folder: str) -> None:
    host = Host(folder)
    whole_cluster = host.is_head and host.site.one_machine
    processes.end(host.site.id if whole_cluster else os.environ[MARKER])
    if whole_cluster or not host.site.one_machine:
        shutil.rmtree(host.site.ray_folder, ignore_errors=True)
    folders = list(host.folder.parent.iterdir()) if whole_cluster else [host.folder]
    for entry in [entry for each in folders for entry in each.iterdir() if entry.name != "ended"]:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)
