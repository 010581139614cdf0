"""The last step on a machine that outlives the cluster: leave nothing but the reason why it ended."""

import os

from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from acc_jupyter.remote.files import removal
from acc_jupyter.remote.files.machine import Machine
from acc_jupyter.remote.host import Host


def main(folder: str) -> None:
    host = Host(folder)
    whole_cluster = host.is_head and host.site.one_machine
    processes.end(host.site.id if whole_cluster else os.environ[MARKER])
    if not host.site.one_machine:
        Machine(host).unlink_all(but=set())
    if whole_cluster or not host.site.one_machine:
        removal.remove(host.site.ray_folder)
    for each in list(host.folder.parent.iterdir()) if whole_cluster else [host.folder]:
        removal.remove(each, but="ended")
