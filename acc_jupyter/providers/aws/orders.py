"""What is asked of EC2 for a cluster, and what its hosts run."""

import base64
import shlex
import textwrap
from typing import Any

from acc_jupyter.errors import SpecError
from acc_jupyter.providers.aws.api import Api
from acc_jupyter.providers.machines import cloud, identity, labels
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec

LAST_WORDS = "acc-ended: "
_RECORD_TAG = "acc-record-"
_LONGEST_TAG = 255
_USUAL_DISK_GIB = 256
_IMAGES = {
    "gpu": "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id",
    "neuron": "/aws/service/neuron/dlami/base/ubuntu-24.04/latest/image_id",
    "cpu": "/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id",
}


def tags(values: dict[str, str], *kinds: str) -> list[dict[str, Any]]:
    listed = [{"Key": key, "Value": value} for key, value in values.items()]
    return [{"ResourceType": kind, "Tags": listed} for kind in kinds]


def tags_of(resource: dict[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}


def record_in(instance: dict[str, Any], owner: str) -> Record | None:
    pieces = [value for key, value in sorted(tags_of(instance).items()) if key.startswith(_RECORD_TAG)]
    try:
        return labels.recover(base64.b64decode("".join(pieces)).decode(), owner)
    except ValueError:
        return None


def instances(api: Api, record: Record, spec: Spec, resources: Resources) -> dict[str, Any]:
    """The arguments of `run_instances`, but for its security group and token."""
    image = _image(api, record, resources.image_id)
    pieces = textwrap.wrap(base64.b64encode(labels.publish(record).encode()).decode(), _LONGEST_TAG)
    named = {"Name": labels.resource_name(record), **resources.labels, **labels.labels(record)}
    request = {
        "ImageId": image["ImageId"],
        "InstanceType": record.place["type"],
        "MinCount": record.site.hosts,
        "MaxCount": record.site.hosts,
        "SubnetId": record.place["subnet"],
        "UserData": _user_data(record),
        # Until there is something on the disk to keep.
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": {"HttpTokens": "required", "HttpEndpoint": "enabled"},
        "BlockDeviceMappings": _disks(image, resources.disk_gib),
        "TagSpecifications": [
            *tags(named | {f"{_RECORD_TAG}{index:02}": piece for index, piece in enumerate(pieces)}, "instance"),
            *tags(named, "volume"),
        ],
    }
    if profile := spec.aws.instance_profile:
        request["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    if resources.use_spot:
        # A persistent request would replace each instance that ended itself.
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    if "block" in record.place:
        request["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    if resources.reservation:
        target = {"CapacityReservationId": resources.reservation}
        request["CapacityReservationSpecification"] = {"CapacityReservationTarget": target}
    return request


def _image(api: Api, record: Record, image_id: str | None) -> Any:
    if not image_id:
        if record.place["image"] not in _IMAGES:
            raise SpecError(f"{record.place['type']} needs an Arm image.", "name one with image_id.")
        image_id = api.call("get_parameter", "ssm", Name=_IMAGES[record.place["image"]])["Parameter"]["Value"]
    for image in api.call("describe_images", ImageIds=[image_id])["Images"]:
        return image
    raise SpecError(f"There is no image {image_id} in {api.region}.", "images belong to one region: check image_id.")


def _disks(image: dict[str, Any], root_gib: int | None) -> list[dict[str, Any]]:
    """Every disk of the image is encrypted and goes with its instance, whatever the image says."""
    disks = []
    for mapping in image["BlockDeviceMappings"]:
        if "Ebs" not in mapping:
            continue
        size = mapping["Ebs"]["VolumeSize"]
        if mapping["DeviceName"] == image["RootDeviceName"]:
            if root_gib and root_gib < size:
                raise SpecError(f"disk_size is {root_gib} GiB, but the image takes {size}.", f"ask for {size} or more.")
            size = root_gib or max(size, _USUAL_DISK_GIB)
        settings = {"VolumeSize": size, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
        disks.append({"DeviceName": mapping["DeviceName"], "Ebs": settings})
    return disks


def _user_data(record: Record) -> str:
    """A boothook, which unlike a plain script runs at every boot. It makes its own user, so any image will do."""
    last_step = f"""
sed 's/^/{LAST_WORDS}/' "$folder/ended" >/dev/console
shutdown -h now || poweroff -f"""
    user = identity.USER
    return f"""#cloud-boothook
#!/bin/sh
PATH=$PATH:/usr/sbin:/sbin
({cloud.startup_script(record, last_step)})
id {user} >/dev/null 2>&1 || useradd --create-home --shell /bin/bash --password '*' {user}
echo '{user} ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/{user}
mkdir -p ~{user}/.ssh
key={shlex.quote(identity.public_key())}
grep -qsxF "$key" ~{user}/.ssh/authorized_keys || echo "$key" >>~{user}/.ssh/authorized_keys
chown -R {user}: ~{user}/.ssh
"""
