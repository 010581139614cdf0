"""What EC2 sells in a region: instance types, their zones, prices and quotas, all read from its APIs."""

import contextlib
import datetime
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec

from acc_jupyter.errors import InfraError
from acc_jupyter.hardware import gpu_name
from acc_jupyter.providers.aws.api import Api, where

_GENERAL = "m6i"
_QUOTAS = {
    # The start of a type's name: Service Quotas' codes for on-demand and spot.
    "inf": ("L-1945791B", "L-B5D1601B"),
    "trn": ("L-2C3B7624", "L-6B0D517C"),
    "g": ("L-DB2E81BA", "L-3819A6DF"),
    "p": ("L-417A185B", "L-7212CCBC"),
    _GENERAL: ("L-1216C47A", "L-34B43A08"),
}


@dataclass(frozen=True)
class InstanceType:
    name: str
    accelerator: str
    """As in `Shape.name`."""
    count: int
    cpus: int
    memory_gib: float
    arm: bool

    @property
    def size(self) -> tuple[int, int, float]:
        return self.count, self.cpus, self.memory_gib

    def quota_code(self, spot: bool) -> str | None:
        return next((codes[spot] for start, codes in _QUOTAS.items() if self.name.startswith(start)), None)


def instance_types(api: Api, name: str | None = None) -> list[InstanceType]:
    """The one named, or else all that are chosen among, smallest first."""
    patterns = [name] if name else [f"{start}*" for start in _QUOTAS]
    described = api.listing("describe_instance_types", "InstanceTypes", Filters=where(instance_type=patterns))
    found = [_read(each) for each in described]
    if not name:
        found = [each for each in found if _is_usual(each)]
    return sorted(found, key=lambda each: (each.size, each.name))


def zones(api: Api, types: list[InstanceType]) -> dict[str, list[str]]:
    """The zones that offer each type, by its name."""
    found = defaultdict(list)
    for offering in api.listing(
        "describe_instance_type_offerings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        Filters=where(instance_type=[each.name for each in types]),
    ):
        found[offering["InstanceType"]].append(offering["Location"])
    return {each.name: sorted(found[each.name]) for each in types}


def on_demand_price(api: Api, instance: InstanceType) -> float | None:
    terms = {
        "instanceType": instance.name,
        "regionCode": api.region,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    with contextlib.suppress(InfraError):
        prices = {
            float(dimension["pricePerUnit"].get("USD", 0))
            for product in api.listing("get_products", "PriceList", "pricing", ServiceCode="AmazonEC2", Filters=filters)
            for term in msgspec.json.decode(str(product))["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
            if dimension["unit"] == "Hrs"
        } - {0}
        if len(prices) == 1:  # Of several, a guess could be the wrong one.
            return prices.pop()
    return None


def spot_prices(api: Api, instance: InstanceType) -> dict[str, float]:
    """By zone."""
    with contextlib.suppress(InfraError):
        history = api.listing(
            "describe_spot_price_history",
            "SpotPriceHistory",
            InstanceTypes=[instance.name],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.datetime.now(datetime.UTC),
        )
        latest_last = sorted(history, key=lambda entry: entry["Timestamp"])
        return {entry["AvailabilityZone"]: float(entry["SpotPrice"]) for entry in latest_last}
    return {}


def quota(api: Api, code: str | None) -> int | None:
    """How many vCPUs the account may run at once, if that can be read."""
    if code:
        with contextlib.suppress(InfraError):
            reply = api.call("get_service_quota", "service-quotas", ServiceCode="ec2", QuotaCode=code)
            return int(reply["Quota"]["Value"])
    return None


def _is_usual(instance: InstanceType) -> bool:
    if instance.arm or "metal" in instance.name:
        return False
    return instance.name.startswith(f"{_GENERAL}.") if instance.accelerator == "CPU" else instance.count > 0


def _read(described: dict[str, Any]) -> InstanceType:
    accelerator, count = "CPU", 0
    for device in described.get("NeuronInfo", {}).get("NeuronDevices", []):
        accelerator, count = device["Name"], device["Count"]
    for gpu in described.get("GpuInfo", {}).get("Gpus", []):
        if gpu["Manufacturer"] == "NVIDIA":
            # Only the memory tells an A100-80GB from an A100. A share of a card counts as none.
            by_size = gpu_name(f"{gpu['Name']} {round(gpu['MemoryInfo']['SizeInMiB'] / 1024)}GB")
            accelerator = by_size if by_size.startswith(("A100", "V100")) else gpu_name(gpu["Name"])
            count = gpu["Count"]
    return InstanceType(
        name=described["InstanceType"],
        accelerator=accelerator,
        count=count,
        cpus=described["VCpuInfo"]["DefaultVCpus"],
        memory_gib=described["MemoryInfo"]["SizeInMiB"] / 1024,
        arm="x86_64" not in described["ProcessorInfo"]["SupportedArchitectures"],
    )
