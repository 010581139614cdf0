"""Magics that run cells on the hosts, and move variables and files."""

from argparse import Namespace
from typing import Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

from acc_jupyter.errors import AccError, SpecError, did_you_mean
from acc_jupyter.magics.arguments import CLUSTER, HOSTS, api, argument, cluster, names, switch, takes
from acc_jupyter.magics.auto import Auto

VARIABLES = argument("variables", nargs="+", type=names, metavar="NAME")


class _AlreadyShown(AccError):
    def _render_traceback_(self) -> list[str]:
        return []


def _flat(groups: list[list[str]]) -> list[str]:
    return [name for group in groups for name in group]


@magics_class
class CellMagics(Magics):  # type: ignore[misc]
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.auto = Auto(shell)

    def _values(self, wanted: list[str]) -> dict[str, object]:
        namespace = self.shell.user_ns
        if missing := next((name for name in wanted if name not in namespace), None):
            raise SpecError(
                f"This notebook has no variable {missing!r}.{did_you_mean(missing, namespace)}", "assign it first."
            )
        return {name: namespace[name] for name in wanted}

    def _cell_id(self) -> str:
        request = self.shell.get_parent() if hasattr(self.shell, "get_parent") else None
        return str((request or {}).get("metadata", {}).get("cellId", ""))

    @cell_magic
    @takes(
        HOSTS,
        argument("--in", dest="push", type=names, action="append", default=[], metavar="A,B", help="Push these first."),
        argument(
            "--out", dest="pull", type=names, action="append", default=[], metavar="C", help="Pull these afterwards."
        ),
        switch("--background", "Leave the notebook free while it runs."),
        switch("--setup", "With `recover`, replay this cell after a recovery."),
        CLUSTER,
    )
    def acc_run(self, args: Namespace, cell: str) -> None:
        """Run this cell on every host, with JAX already initialised."""
        run = cluster(args).run_in_background if args.background else cluster(args).run
        run(
            cell,
            hosts=args.hosts,
            push=self._values(_flat(args.push)),
            pull=_flat(args.pull),
            setup=args.setup and (self._cell_id() or True),
            namespace=self.shell.user_ns,
        )

    @line_magic
    @takes(argument("state", type=str.lower, choices=["on", "off"]))
    def acc_auto(self, args: Namespace) -> None:
        """Run every cell on the current cluster, but for those that use an acc magic. %%acc_local keeps one here."""
        if args.state == "on":
            api().current()
        self.auto.on = args.state == "on"

    @cell_magic
    @takes()
    def acc_local(self, args: Namespace, cell: str) -> None:
        """Run this cell in the notebook's own kernel, whatever %acc_auto says."""
        with self.auto.paused():
            result = self.shell.run_cell(cell)
        if error := result.error_before_exec or result.error_in_exec:
            raise _AlreadyShown(f"{type(error).__name__}: {error}", "correct the cell.")

    @line_magic
    @takes(VARIABLES, CLUSTER)
    def acc_push(self, args: Namespace) -> None:
        """Copy variables from this notebook to every host."""
        cluster(args).push(**self._values(_flat(args.variables)))

    @line_magic
    @takes(VARIABLES, HOSTS, CLUSTER)
    def acc_pull(self, args: Namespace) -> None:
        """Copy variables from process 0, or with --hosts as lists by host. Sharded arrays arrive whole, as NumPy."""
        self.shell.user_ns.update(cluster(args).pull_all(_flat(args.variables), args.hosts))

    @line_magic
    @takes(
        argument("source"), argument("destination", nargs="?", default="", help="By default the work folder."), CLUSTER
    )
    def acc_upload(self, args: Namespace) -> None:
        """Copy a file or folder to every host."""
        cluster(args).upload(args.source, args.destination)

    @line_magic
    @takes(
        argument("source"),
        argument("destination", nargs="?", default="", help="By default this folder."),
        HOSTS,
        CLUSTER,
    )
    def acc_download(self, args: Namespace) -> None:
        """Copy a file or folder from process 0, or with --hosts into a folder for each host."""
        print(*cluster(args).download(args.source, args.destination, hosts=args.hosts), sep="\n")

    @line_magic
    @takes(argument("port", type=int), argument("--host", type=int, default=0), CLUSTER)
    def acc_forward(self, args: Namespace) -> Any:
        """A link to a server on a host, such as TensorBoard."""
        return cluster(args).forward(args.port, args.host)

    @line_magic
    @takes(argument("--host", type=int, help="By default the first that raised."), CLUSTER)
    def acc_debug(self, args: Namespace) -> None:
        """The post-mortem debugger, on the host that raised."""
        cluster(args).debug(args.host)

    @line_magic
    @takes(CLUSTER)
    def acc_stacks(self, args: Namespace) -> None:
        """Where every host is now, with hosts in the same place together."""
        print(cluster(args).stacks())

    @line_magic
    @takes(CLUSTER)
    def acc_restart(self, args: Namespace) -> None:
        """Fresh kernels on the same hardware. Remote variables are lost."""
        cluster(args).restart()

    @line_magic
    @takes(CLUSTER)
    def acc_free(self, args: Namespace) -> None:
        """End the kernels, so that jobs and Ray tasks get the devices. Remote variables are lost."""
        cluster(args).free()
