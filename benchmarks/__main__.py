"""Times each row beside its peer, and prints the tables of docs/performance.md."""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

from benchmarks import availability, cells, k8s_tunnel, launch, scaling, sync, training, transfers
from benchmarks.report import Report
from tests import support

ROWS = {
    "cells": cells.empty,
    "link": cells.over_a_slow_link,
    "output": cells.output,
    "transfers": transfers.run,
    "tunnel": k8s_tunnel.run,
    "sync": sync.run,
    "launch": launch.run,
    "availability": availability.run,
    "loading": launch.loading,
    "scaling": scaling.run,
    "training": training.run,
}


def main():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--size", choices=("usual", "large"), help="by default both")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the inputs; by default a new one")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    if any(stats.isup for name, stats in psutil.net_if_stats().items() if not name.startswith("lo")):
        sys.exit("The peers call out, so this needs a network namespace with only loopback: run it as root, on Linux.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what is running is ended too
    random.seed(arguments.seed)
    report, began, failed = Report(arguments.size), time.monotonic(), []
    for name in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(ACC_HOME=home, IPYTHONDIR=f"{home}/ipython", KUBECONFIG=f"{home}/none")
            (config := Path(home, "ipython", "profile_default", "ipython_kernel_config.py")).parent.mkdir(parents=True)
            config.write_text("c.IPKernelApp.log_level = 'ERROR'")
            try:
                ROWS[name](report)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            finally:
                support.release_everything()
        print(f"{name}: done after {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(f"{report}\n\nSeed {arguments.seed}, {os.cpu_count()} cores, {(time.monotonic() - began) / 60:.0f} minutes.")
    sys.exit(f"These rows failed: {', '.join(failed)}." if failed else 0)


main()
