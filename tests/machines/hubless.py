"""A launch that stops where the hub would take over, for stand-in machines that boot no runtime."""

import os

import pytest

from acc_jupyter import api, handles
from acc_jupyter.cluster import Cluster
from acc_jupyter.errors import LinkError


def _no_hub(*_, **__):
    raise LinkError("There is no hub.", "nothing.")


def leave_out_the_hub(patch: pytest.MonkeyPatch) -> None:
    for name in ("configure", "set_blueprint", "refresh", "listen_for_news"):
        patch.setattr(Cluster, name, lambda *_: None)
    patch.setattr(Cluster, "describe", _no_hub)
    patch.setattr(handles, "stand_by", lambda cluster: None)


def launch_and_die(spec: dict, environment: dict[str, str], wiretap, call: int) -> None:
    """For a process of its own."""
    os.environ.clear()
    os.environ.update(environment)
    leave_out_the_hub(pytest.MonkeyPatch())
    wiretap.spoil(call, victim=os.getpid())
    api.launch(spec, name="train", ray=False)
