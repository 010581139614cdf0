"""A handle on one cluster."""

from acc_jupyter.cluster.cells import Cells
from acc_jupyter.cluster.files import Files
from acc_jupyter.cluster.jobs import Jobs
from acc_jupyter.cluster.lifetime import Lifetime


class Cluster(Cells, Files, Jobs, Lifetime):
    """One named reservation: its hosts, the Ray cluster on them, and a kernel on each."""
