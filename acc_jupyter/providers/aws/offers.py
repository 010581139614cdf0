"""Which instance types, in which zones, meet a request. EC2 never says whether there is stock."""

import re

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import CPU, Shape, resolve
from acc_jupyter.providers.aws import catalogue
from acc_jupyter.providers.aws.api import Api, where
from acc_jupyter.providers.aws.catalogue import InstanceType
from acc_jupyter.providers.base import Inventory, Offer, Stock, Supply
from acc_jupyter.providers.machines import scripts
from acc_jupyter.providers.machines.calls import at_once
from acc_jupyter.spec import Resources, Spec

_LEAST_MEMORY_GIB = 8
"""For Ray and JAX, unless the spec says otherwise."""


def refusal(spec: Spec, resources: Resources) -> str:
    """Why no region could meet this, if so. Raises if the request makes no sense."""
    if resources.use_spot and resources.reservation:
        raise SpecError("An instance cannot be both spot and reserved.", "remove use_spot or reservation.")
    if resources.instance_type and not re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", resources.instance_type):
        raise SpecError(f"{resources.instance_type[:60]!r} is not an instance type.", "write one such as g6.xlarge.")
    return "EC2 has no TPUs." if resources.shape.kind == "tpu" and not spec.simulate else ""


def offers(api: Api, spec: Spec, resources: Resources, zone: str) -> list[Offer]:
    def none(detail: str) -> list[Offer]:
        return [Offer(f"aws/{api.region}/{zone}".rstrip("/"), resources, "none", detail)]

    subnets = _subnets(api, spec.aws.subnet)
    name, zones = resources.instance_type, [each for each in subnets if zone in ("", each)]
    if resources.reservation:
        reservation = api.call("describe_capacity_reservations", CapacityReservationIds=[resources.reservation])
        held = reservation["CapacityReservations"][0]
        name, zones = name or held["InstanceType"], [each for each in zones if each == held["AvailabilityZone"]]
        capacity_block = held.get("ReservationType") == "capacity-block"
    else:
        capacity_block = False

    # A rehearsal needs no accelerator, so it pays for none.
    shape = CPU if spec.simulate else resources.shape
    sold = catalogue.instance_types(api, name)
    if name and sold and shape.kind == "cpu":
        shape = _shape(sold[0])
        resources = resources if spec.simulate else resources.but(shape=shape)
    if not (types := _smallest(sold, shape, resources)):
        return none(_what_there_is(api, sold, shape, name))

    machines = resources.shape.hosts * spec.num_nodes
    common = {"region": api.region, **scripts.installer_variables(spec)}
    optional = {"profile": api.profile, "spot": resources.use_spot and "yes", "block": capacity_block and "yes"}
    common |= {key: value for key, value in optional.items() if value}
    found = []
    offered_in = catalogue.zones(api, types)
    for instance in types:
        spot = catalogue.spot_prices(api, instance) if resources.use_spot else {}
        on_demand = None if resources.use_spot or capacity_block else catalogue.on_demand_price(api, instance)
        supply, detail = _supply(api, instance, resources, machines)
        for each in (each for each in zones if each in offered_in[instance.name]):
            price = spot.get(each, on_demand)
            place = {**common, **subnets[each], "type": instance.name, "image": _image_kind(instance)}
            found.append(
                Offer(f"aws/{api.region}/{each}", resources, supply, detail, price and price * machines, place)
            )
    found.sort(key=lambda offer: offer.price or float("inf"))
    return found or none(f"{types[0].name} is not offered in a zone that the subnet, reservation and infra allow.")


def inventory(api: Api, zone: str) -> Inventory:
    sold = [each for each in catalogue.instance_types(api) if each.count]
    offered_in = catalogue.zones(api, sold) if sold else {}
    by_accelerator: dict[str, list[InstanceType]] = {}
    for instance in sold:
        if any(zone in ("", each) for each in offered_in[instance.name]):
            by_accelerator.setdefault(instance.accelerator, []).append(instance)

    def stock(types: list[InstanceType]) -> Stock:
        least = types[0]
        price, quota = catalogue.on_demand_price(api, least), catalogue.quota(api, least.quota_code(spot=False))
        counts = ", ".join(map(str, sorted({each.count for each in types})))
        zones = ", ".join(each.removeprefix(api.region) for each in offered_in[least.name])
        note = (
            f"{counts} to a machine, from {least.name} in zones {zones}; "
            f"quota {'unknown' if quota is None else f'{quota} vCPUs'}"
        )
        infra = f"aws/{api.region}/{zone}".rstrip("/")
        return Stock(infra, least.accelerator, "device", None, None, price=price and price / least.count, note=note)

    notes = ["aws: EC2 does not report stock. Prices are on-demand, for one device of the smallest instance."]
    return Inventory(at_once(stock, by_accelerator.values(), most=4), notes=notes)


def _subnets(api: Api, named: str | None) -> dict[str, dict[str, str]]:
    """By zone."""
    subnets = api.listing(
        "describe_subnets", "Subnets", Filters=where(subnet_id=named) if named else where(default_for_az="true")
    )
    if not subnets:
        raise SpecError(
            f"There is no {f'subnet {named}' if named else 'default VPC'} in {api.region}.",
            "name a subnet with aws: {subnet: ID} and its region in infra, or run `aws ec2 create-default-vpc`.",
        )
    in_order = sorted(subnets, key=lambda each: each["AvailabilityZone"])
    return {each["AvailabilityZone"]: {"subnet": each["SubnetId"], "vpc": each["VpcId"]} for each in in_order}


def _shape(instance: InstanceType) -> Shape:
    if not instance.count:
        return CPU
    neuron = instance.name.startswith(("inf", "trn"))
    return resolve(f"{'' if neuron else 'gpu/'}{instance.accelerator}:{instance.count}")


def _image_kind(instance: InstanceType) -> str:
    return "arm" if instance.arm else _shape(instance).kind


def _smallest(sold: list[InstanceType], shape: Shape, resources: Resources) -> list[InstanceType]:
    """Of each family that has exactly this hardware, the smallest that is large enough."""
    least_memory = resources.memory_gib or (0 if resources.instance_type else _LEAST_MEMORY_GIB)
    by_family: dict[str, InstanceType] = {}
    for each in sold:
        fits = each.cpus >= (resources.cpus or 0) and each.memory_gib >= least_memory
        if fits and (each.accelerator, each.count) == (shape.name, shape.chips_per_host):
            by_family.setdefault(each.name.partition(".")[0], each)
    return list(by_family.values())


def _what_there_is(api: Api, sold: list[InstanceType], shape: Shape, name: str | None) -> str:
    if name:
        return f"{name} has {_described(sold[0])}." if sold else f"There is no {name} in {api.region}."
    alike = {each.count: each for each in sold if each.accelerator == shape.name}
    if not alike:
        others = sorted({each.accelerator for each in sold if each.count})
        return f"{api.region} has no {shape.name}. It has {', '.join(others)}."
    return f"No instance fits. The largest of each kind: {'; '.join(map(_described, alike.values()))}."


def _described(instance: InstanceType) -> str:
    return f"{_shape(instance).label} with {instance.cpus} CPUs and {instance.memory_gib:.0f} GiB"


def _supply(api: Api, instance: InstanceType, resources: Resources, machines: int) -> tuple[Supply, str]:
    code, needed = instance.quota_code(resources.use_spot), instance.cpus * machines
    quota = None if resources.reservation else catalogue.quota(api, code)
    if quota is not None and quota < needed:
        return "no quota", (
            f"{machines} x {instance.name} needs {needed} vCPUs, and the quota is {quota}. Run `aws service-quotas "
            f"request-service-quota-increase --region {api.region} --service-code ec2 --quota-code {code} "
            f"--desired-value {needed}`."
        )
    no_jax = ", which has no JAX: it runs jobs and plain Python" if instance.accelerator == "Inferentia" else ""
    return "unknown", instance.name + no_jax
