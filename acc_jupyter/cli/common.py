"""The options that many verbs take, and how they find a cluster and print a listing."""

import json
import sys
from typing import Any

import click

from acc_jupyter import api, kits, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.display.views import Listing
from acc_jupyter.errors import NoCluster

as_json = click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
name = click.argument("name", required=False)
named = click.option("-c", "--cluster", help="The cluster. It may be left out if there is only one.")
hosts = click.option("--hosts", help="By JAX process index, such as 0,2-3.")
yes = click.option("-y", "--yes", is_flag=True, hidden=True, expose_value=False, help="Nothing ever prompts.")


def show(listing: Listing[Any], as_json: bool) -> None:
    print(json.dumps(listing.to_dicts(), indent=2) if as_json else listing)
    if as_json and listing.notes:
        print(*listing.notes, sep="\n", file=sys.stderr)


def find(name: str | None) -> Cluster:
    if name is None and len(names := [*state.names(), *kits.orphans()]) != 1:
        raise NoCluster(
            f"There are several clusters: {', '.join(names)}." if names else "There is no cluster.",
            "name one." if names else "acc launch one, or look for it with acc status.",
        )
    return api.get(name or names[0])
