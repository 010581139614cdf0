"""The `acc` command."""

import sys

import typer

from acc_jupyter.cli import cells, clusters, jobs, tasks
from acc_jupyter.errors import AccError, RemoteError

app = typer.Typer(
    help="Reserve accelerators, and run code on every host.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _verbs in (tasks, jobs, clusters, cells):
    app.registered_commands += _verbs.app.registered_commands


def main() -> None:
    try:
        app()
    except AccError as error:
        print(
            *(error._render_traceback_() if isinstance(error, RemoteError) else [f"acc: {error}"]),
            sep="\n",
            file=sys.stderr,
        )
        sys.exit(1)
