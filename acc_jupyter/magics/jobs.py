"""Magics for shell jobs and logs."""

from argparse import Namespace
from typing import Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

from acc_jupyter.magics.arguments import CLUSTER, HOSTS, argument, cluster, switch, takes


@magics_class
class JobMagics(Magics):  # type: ignore[misc]
    @cell_magic
    @takes(switch("--free", "End the kernels, and lose their variables, if they hold the devices."), CLUSTER)
    def acc_submit(self, args: Namespace, cell: str) -> Any:
        """Queue this cell as a shell script on every host. It outlives the notebook."""
        return cluster(args).submit(cell, free=args.free)

    @line_magic
    @takes(CLUSTER)
    def acc_jobs(self, args: Namespace) -> Any:
        """The jobs, with their state, exit code and duration."""
        return cluster(args).jobs()

    @line_magic
    @takes(argument("job", type=int), CLUSTER)
    def acc_cancel(self, args: Namespace) -> None:
        """End a job and all its processes."""
        cluster(args).cancel(args.job)

    @line_magic
    @takes(argument("job", type=int, nargs="?", help="By default the last cell."), HOSTS, CLUSTER)
    def acc_logs(self, args: Namespace) -> None:
        """Replay all the output of the last cell or of a job, and follow it if it still runs."""
        cluster(args).logs(args.job, hosts=args.hosts)
