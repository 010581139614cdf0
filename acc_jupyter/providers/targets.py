"""What a host must be told of `file_mounts` before it boots."""

import json

from acc_jupyter.protocol.mounts import SKY_WORKDIR, TARGETS, is_outside, mentions_work_folder
from acc_jupyter.spec import Spec


def outside(spec: Spec) -> list[str]:
    """The paths beyond the work folder that the spec wants filled."""
    texts = (spec.setup, spec.run, spec.autostop.hook, *spec.envs.values())
    mentioned = any(map(mentions_work_folder, texts))
    return [*filter(is_outside, spec.file_mounts), *[SKY_WORKDIR] * mentioned]


def variables(spec: Spec) -> dict[str, str]:
    return {TARGETS: json.dumps(paths)} if (paths := outside(spec)) else {}
