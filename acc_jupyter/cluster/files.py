"""A cluster's files, ports and shells."""

import contextlib
import functools
import os
from pathlib import Path

from acc_jupyter.cluster.guarding import guarded
from acc_jupyter.cluster.handle import Hosts
from acc_jupyter.cluster.recipe import Recipes
from acc_jupyter.display import views
from acc_jupyter.errors import AccError, SpecError
from acc_jupyter.link import terminal
from acc_jupyter.link.forwarding import Forward
from acc_jupyter.protocol import archives
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.recipes import Uploaded
from acc_jupyter.session import Cargo


class Files(Recipes):
    @guarded
    def upload(self, source: str | os.PathLike[str], destination: str = "") -> None:
        """Copy a file or folder to every host. A relative destination starts at the work folder."""
        path = Path(source).expanduser().absolute()
        entries = archives.tree(path)
        upload = m.Upload(m.Parcel(), path.resolve().name if path.name in ("", "..") else path.name, destination)
        size = archives.size_of(entries)
        self.session.perform([Cargo(upload, functools.partial(archives.write, entries), size)])
        self.remember(Uploaded(str(path), destination, size))

    @guarded
    def download(self, source: str, destination: str | os.PathLike[str] = "", *, hosts: Hosts = None) -> list[Path]:
        """Copy a file or folder from process 0, or with `hosts` into a folder `host-N` for each."""
        chosen, session = self._hosts(hosts), self.session
        into = bool(chosen) or not destination or str(destination).endswith("/")
        places: list[Path] = []
        for host in chosen or [0]:
            parcels = session.perform([m.Download(source)], hosts=[host]).parcels
            target = Path(destination).expanduser() / (f"host-{host}" if chosen else "")
            unpack = functools.partial(archives.unpack, name=Path(source).name or "work", destination=target, into=into)
            try:
                places += session.receive(parcels, unpack).values()
            except OSError as error:
                raise AccError(f"{target} cannot be written: {error.strerror}.", "name another destination.") from None
        return places

    @guarded
    def forward(self, port: int, host: int = 0) -> views.Address:
        """An address on this machine's loopback for a server on a host."""
        if not 0 < port < 65536:
            raise SpecError(f"{port} is not a port.", "give a number from 1 to 65535.")
        if (host, port) not in self._forwards:
            forward = Forward(self.session.link, self._hosts(host) or [], port)
            with contextlib.ExitStack() as undo:
                undo.callback(forward.close)
                forward.open_stream().close()
                undo.pop_all()
            self._forwards[host, port] = forward
        return views.Address(f"http://127.0.0.1:{self._forwards[host, port].port}/", f"port {port} on host {host}")

    @guarded
    def shell(self, command: str = "", host: int | None = None) -> int:
        """A shell on the head or on a host, on this process's terminal. Returns its exit status."""
        return terminal.shell(self.session.link, self._hosts(host) or [], command)
