"""All the verbs as one program, in the order of its help."""

import sys
from typing import Any

import click

from acc_jupyter.cli import cells, clusters, jobs, tasks

_INTERRUPTED = 130


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click's own status would be 1, which is a failed job's too
            sys.exit(_INTERRUPTED)


program = _Program(
    "acc",
    {name: verb for module in (tasks, jobs, clusters, cells) for name, verb in module.verbs.commands.items()},
    help="Reserve accelerators, and run code on every host.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
