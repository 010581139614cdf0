"""Magics that find, reserve and give back hardware."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class

from acc_jupyter.errors import SpecError
from acc_jupyter.magics.arguments import CLUSTER, api, argument, cluster, switch, takes

NAME = argument("name", nargs="?", help="The cluster. By default the current one.")
WATCH = switch("--watch", "Keep it current, until this is run again without --watch.")


def _view(args: Namespace, magic: str, look: Callable[[], Any]) -> Any:
    from acc_jupyter.display import live

    subject = (magic, *(value for key, value in vars(args).items() if key != "watch"))
    return live.show(subject, look, watch=args.watch)


@magics_class
class HardwareMagics(Magics):  # type: ignore[misc]
    @line_magic
    @takes()
    def acc_check(self, args: Namespace) -> Any:
        """Which infra is usable, and for the rest the cause and the fix."""
        return api().check()

    @line_magic
    @takes(
        argument("filter", nargs="?", default="", help="Part of a name, or tpu, gpu or neuron."),
        argument("--infra", help="Look here alone, such as k8s/my-context or sim."),
        switch("--nodes", "By node rather than by accelerator."),
        WATCH,
    )
    def acc_avail(self, args: Namespace) -> Any:
        """What is free, and where. TPU slices are counted whole."""
        return _view(args, "avail", lambda: api().availability(args.filter, infra=args.infra, nodes=args.nodes))

    @line_cell_magic
    @takes(
        argument("name", nargs="?", help="By default the spec's, or one made from the notebook's path."),
        CLUSTER,
        argument("-f", "--file", type=Path, help="Read the spec from this file."),
        argument("--accelerators", "--gpus", help="Such as tpu-v6e-16 or H100:8."),
        argument("--infra", help="sim, local, k8s[/context], gcp[/region[/zone]], aws[/region[/zone]] or ssh/HOST."),
        argument("--num-nodes", help="Machines, or whole TPU slices."),
        argument("--cpus", help="The least for each host, such as 8."),
        argument("--memory", help="The least for each host, in GiB."),
        argument("--workdir", help="A folder to keep in step on every host."),
        argument("--no-use-spot", action="store_false", dest="use_spot", default=None, help="Whatever the spec says."),
        argument("--use-spot", action="store_true", default=None, help="Cheaper, and may be taken back."),
        argument(
            "--env", action="append", default=[], metavar="K=V", help="Add to envs. K alone takes its value here."
        ),
        argument(
            "--secret", action="append", dest="secrets", metavar="K", help="Add to secrets, from the environment."
        ),
        switch("--dry-run", "Show the options, with prices, and create nothing."),
        switch("--no-wait", "Return once the hardware is asked for."),
        switch("--retry-until-up", "Keep trying while nothing is available."),
        argument("--timeout", metavar="D", help="Give up waiting for the hardware after, say, 30m."),
    )
    def acc_launch(self, args: Namespace, cell: str | None = None) -> Any:
        """Reserve what the YAML in this cell asks for, or attach to the cluster of that name.

        %%acc_launch train
        accelerators: tpu-v6e-16   # or H100:8, l4, Inferentia2:1
        infra: sim                 # rehearse on CPUs
        workdir: .                 # kept in step on every host
        pip: [flax, optax]
        envs: {WANDB_MODE: offline}
        secrets: [HF_TOKEN]        # from this notebook's environment
        autostop: 30m              # idle time; 60m by default

        Hardware   accelerators, topology, num_nodes, infra, any_of, ordered, cpus, memory,
                   disk_size, instance_type, image_id, use_spot, reservation, existing, simulate
        Set-up     workdir, file_mounts, volumes, pip, setup, envs, secrets, python, framework, run
        Limits     autostop, time_limit, budget, recover
        Providers  kubernetes, gcp, aws

        Tab completes keys, accelerators and flags. %acc_avail shows what is free.
        The format is SkyPilot's. Running it again applies changes, and loses no variable.
        """
        from acc_jupyter import spec

        if args.file and cell and cell.strip():
            raise SpecError("There is a spec in the cell and another in -f.", "keep one of them.")
        keys = ("accelerators", "infra", "num_nodes", "cpus", "memory", "workdir", "use_spot", "secrets")
        overrides = {key: getattr(args, key) for key in keys}
        overrides |= {"name": args.name or args.cluster, "envs": api().variables(args.env)}
        loaded = spec.load(
            args.file or cell, first_line=1 if args.file else 2, variables=self.shell.user_ns, overrides=overrides
        )
        if args.dry_run:
            return api().plan(loaded)
        return api().launch(loaded, wait=not args.no_wait, retry_until_up=args.retry_until_up, timeout=args.timeout)

    @line_magic
    @takes(CLUSTER, WATCH)
    def acc_devices(self, args: Namespace) -> Any:
        """The devices by host, with their memory and the slice's topology."""
        return _view(args, "devices", cluster(args).devices)

    @line_magic
    @takes(NAME, CLUSTER, WATCH)
    def acc_status(self, args: Namespace) -> Any:
        """All your clusters, with their state, time left and cost so far."""
        return _view(args, "status", cluster(args).status if args.name or args.cluster else api().clusters)

    @line_magic
    @takes()
    def acc_panel(self, args: Namespace) -> Any:
        """A form that launches what is available, beside your clusters with attach, extend, stop and release."""
        from acc_jupyter.widgets.panel import panel

        return panel()

    @line_magic
    @takes(NAME, CLUSTER)
    def acc_attach(self, args: Namespace) -> Any:
        """Make a running cluster the current one."""
        return api().attach(cluster(args).name)

    @line_magic
    @takes(argument("duration", help="Such as 30m."), CLUSTER)
    def acc_extend(self, args: Namespace) -> Any:
        """Move autostop and time_limit later."""
        return cluster(args).extend(args.duration)

    @line_magic
    @takes(NAME, CLUSTER)
    def acc_stop(self, args: Namespace) -> Any:
        """Stop the hosts and keep their disks. Variables are lost."""
        (stopped := cluster(args)).stop()
        return stopped

    @line_magic
    @takes(NAME, CLUSTER)
    def acc_start(self, args: Namespace) -> Any:
        """Start a stopped cluster, and make it the current one."""
        (started := cluster(args)).start()
        return api().attach(started.name)

    @line_magic
    @takes(
        NAME,
        CLUSTER,
        switch("--all", "Every cluster of yours."),
        switch("--forget", "Drop its record even if that fails."),
    )
    def acc_down(self, args: Namespace) -> Any:
        """Give the hardware back. Variables and files on it are lost."""
        return api().down(args.name or args.cluster, all=args.all, forget=args.forget)
