"""The results that the API returns."""

from acc_jupyter.display.views.clusters import Address, Clusters, Released, Summary
from acc_jupyter.display.views.devices import Device, Devices
from acc_jupyter.display.views.jobs import Job, Jobs
from acc_jupyter.display.views.listing import Listing
from acc_jupyter.display.views.supply import Availability, Checks, Nodes, Option, Plan

__all__ = [
    "Address",
    "Availability",
    "Checks",
    "Clusters",
    "Device",
    "Devices",
    "Job",
    "Jobs",
    "Listing",
    "Nodes",
    "Option",
    "Plan",
    "Released",
    "Summary",
]
