"""moto behind HTTP, with what it leaves out: guests, client tokens, capacity, prices, quotas and groups in use."""

import base64
import json
import re
import threading
from pathlib import Path
from xml.sax.saxutils import escape

from botocore.awsrequest import AWSRequest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.botocore_stubber import BotocoreStubber
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import StateReason
from werkzeug import Request, Response

from tests.machines import web
from tests.machines.vms import Network, Vm
from tests.machines.wiretap import Wiretap

REGION = "us-east-1"
PRICES = {"inf2.xlarge": 0.75, "g6.xlarge": 0.8, "gr6.4xlarge": 1.5, "m6i.large": 0.1}
"""Made up."""


class Refusal(Exception):
    """Its arguments are AWS's code and message."""


def _xml(action: str, body: str) -> Response:
    return Response(f"<{action}Response>{body}</{action}Response>", content_type="text/xml")


def _json(body: object, status: int = 200) -> Response:
    return Response(json.dumps(body), status, content_type="application/x-amz-json-1.1")


class AmazonCloud:
    """Its methods in CamelCase replace or wrap moto's."""

    def __init__(self, folder: Path, network: Network, wiretap: Wiretap) -> None:
        self._network, self._wiretap = network, wiretap
        self._lock = threading.RLock()
        self._catalogue: dict[str, Response] = {}
        self.ec2 = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        self.image = self._image()
        self._server = web.serve("127.0.0.1", self._answer)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "stand-in",
            "AWS_SECRET_ACCESS_KEY": "stand-in",
            "AWS_DEFAULT_REGION": REGION,
            "AWS_CONFIG_FILE": str(folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
        }
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self.ec2.reservations.clear()
            for group in self.groups():
                self.ec2.delete_security_group(group_id=group.id)
            self.vms: dict[str, Vm] = {}
            self.requests: list[tuple[str, dict]] = []
            self.faults: dict[str, Refusal] = {}
            """By action, or `*`."""
            self.shortages: dict[str, Refusal] = {}
            """By zone."""
            self.quotas: dict[str, int] = {}
            self.reservations: dict[str, tuple[str, str]] = {}
            """The instance type and zone of each capacity reservation."""
            self.unlisted_for = 0
            """How many listings still miss every instance, as EC2's may just after a launch."""
            self.answering = threading.Event()
            self.answering.set()
            self.prepare = lambda vm: None
            self._replies: dict[str, tuple[dict, Response]] = {}

    def close(self) -> None:
        self._server.shutdown()

    def instances(self, *states: str) -> list:
        with self._lock:
            self._notice_shutdowns()
            return [each for each in self.ec2.all_instances() if not states or each.state in states]

    def billable(self) -> list[str]:
        """Groups are free, but must not be left either."""
        return [each.id for each in [*self.instances("running", "stopped"), *self.groups()]]

    def groups(self) -> list:
        return [group for group in self.ec2.describe_security_groups() if group.name != "default"]

    def asked(self, action: str) -> list[dict]:
        return [fields for name, fields in self.requests if name == action]

    def preempt(self, instance) -> None:
        with self._lock:
            self.vms[instance.id].power_off()
            instance.terminate()
            instance.state_reason = StateReason("Spot instance termination", "Server.SpotInstanceTermination")

    def RunInstances(self, fields, moto):
        token = fields["ClientToken"]
        if token in self._replies:
            if self._replies[token][0] != fields:
                raise Refusal("IdempotentParameterMismatch", "The token was used with other arguments.")
            return self._replies[token][1]
        if shortage := self.shortages.get(self.ec2.get_subnet(fields["SubnetId"]).availability_zone):
            raise shortage
        user_data = base64.b64decode(fields["UserData"]).decode()
        if len(user_data) > 16384:
            raise Refusal("InvalidParameterValue", "User data is limited to 16384 bytes")
        reply = moto()
        for instance in self.ec2.all_instances():
            if instance.id not in self.vms:
                vm = self.vms[instance.id] = self._network.vm()
                instance.nics[0].private_ip_address = instance.nics[0].public_ip = vm.address
                assert user_data.startswith("#cloud-boothook\n")
                vm.write("/etc/vm/every-boot", user_data.partition("\n")[2])
                vm.write("/var/log/console", f"-----BEGIN SSH HOST KEY KEYS-----\r\n{vm.host_key} root@{vm.name}\r\n")
                self.prepare(vm)
                vm.power_on()
        self._replies[token] = (fields, reply)
        return reply

    def DescribeInstances(self, fields, moto):
        if self.unlisted_for and self.vms:
            self.unlisted_for -= 1
            return _xml("DescribeInstances", "<reservationSet/>")
        return moto()

    def DescribeInstanceTypes(self, fields, moto):
        if (question := str(fields)) not in self._catalogue:  # moto is slow to write it out
            self._catalogue[question] = moto()
        return self._catalogue[question]

    DescribeInstanceTypeOfferings = DescribeInstanceTypes

    def TerminateInstances(self, fields, moto):
        for vm in self._named(fields):
            vm.power_off()
        return moto()

    def StopInstances(self, fields, moto):
        for vm in self._named(fields):
            vm.power_off(orderly=True)
        return moto()

    def StartInstances(self, fields, moto):
        for shortage in self.shortages.values():
            raise shortage
        for vm in self._named(fields):
            if not vm.on:
                vm.power_on()
        reply = moto()
        for instance in self.ec2.all_instances():
            instance.nics[0].public_ip = self.vms[instance.id].address
        return reply

    def ModifyInstanceAttribute(self, fields, moto):
        behaviour = fields["InstanceInitiatedShutdownBehavior.Value"]
        self.ec2.get_instance(fields["InstanceId"]).instance_initiated_shutdown_behavior = behaviour
        return _xml("ModifyInstanceAttribute", "")

    def DeleteSecurityGroup(self, fields, moto):
        for instance in self.instances("running", "stopped"):
            if fields["GroupId"] in (group.id for group in instance.dynamic_group_list):
                raise Refusal("DependencyViolation", f"resource {fields['GroupId']} has a dependent object")
        return moto()

    def GetConsoleOutput(self, fields, moto):
        console = self.vms[fields["InstanceId"]].path("/var/log/console").read_bytes()
        return _xml("GetConsoleOutput", f"<output>{base64.b64encode(console).decode()}</output>")

    def DescribeCapacityReservations(self, fields, moto):
        if (name := fields["CapacityReservationId.1"]) not in self.reservations:
            raise Refusal("InvalidCapacityReservationId.NotFound", f"The capacity reservation ID {name} was not found")
        kind, zone = self.reservations[name]
        item = f"<item><instanceType>{kind}</instanceType><availabilityZone>{zone}</availabilityZone></item>"
        return _xml("DescribeCapacityReservations", f"<capacityReservationSet>{item}</capacityReservationSet>")

    def GetParameter(self, fields, moto):
        return _json({"Parameter": {"Value": self.image}})

    def GetProducts(self, fields, moto):
        terms = {each["Field"]: each["Value"] for each in fields["Filters"]}
        if terms["instanceType"] not in PRICES:
            return _json({"PriceList": []})
        dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{PRICES[terms['instanceType']]:.10f}"}}
        return _json({"PriceList": [json.dumps({"terms": {"OnDemand": {"A": {"priceDimensions": {"B": dimension}}}}})]})

    def GetServiceQuota(self, fields, moto):
        return _json({"Quota": {"Value": float(self.quotas.get(fields["QuotaCode"], 1000))}})

    def SendSSHPublicKey(self, fields, moto):
        keys = f"/etc/vm/keys/{fields['InstanceOSUser']}"
        self.vms[fields["InstanceId"]].run(f"mkdir -p /etc/vm/keys; echo '{fields['SSHPublicKey']}' >>{keys}")
        return _json({"Success": True})

    def _answer(self, request: Request) -> Response:
        self.answering.wait()
        body = request.get_data()
        target = request.headers.get("X-Amz-Target")
        fields = json.loads(body) if target else request.form.to_dict()
        action = target.partition(".")[2] if target else fields["Action"]

        def moto() -> Response:
            region = re.search(r"Credential=[^/]+/\d+/([^/]+)/", request.headers["Authorization"])[1]
            relayed = AWSRequest("POST", f"https://ec2.{region}.amazonaws.com/", dict(request.headers), body)
            status, _, text = BotocoreStubber().process_request(relayed.prepare())
            return Response(text, status, content_type="text/xml")

        with self._lock:
            self.requests.append((action, fields))
            self._notice_shutdowns()
            try:
                if fault := self.faults.get(action) or self.faults.get("*"):
                    raise fault
                reply = getattr(self, action, lambda fields, moto: moto())(fields, moto)
            except Refusal as refusal:
                reply = self._error(*refusal.args, as_json=bool(target))
        return Response(status=503) if self._wiretap.loses_reply_to(action) else reply

    @staticmethod
    def _error(code: str, message: str, as_json: bool) -> Response:
        if as_json:
            return _json({"__type": code, "message": message}, 400)
        error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        status = 500 if code in ("InternalError", "InsufficientInstanceCapacity") else 400
        return Response(f"<Response><Errors>{error}</Errors></Response>", status)

    def _notice_shutdowns(self) -> None:
        for instance in self.ec2.all_instances():
            if instance.state == "running" and not self.vms[instance.id].on:
                getattr(instance, instance.instance_initiated_shutdown_behavior)()
                instance.state_reason = StateReason("Instance initiated shutdown", "Client.InstanceInitiatedShutdown")

    def _named(self, fields: dict) -> list[Vm]:
        return [self.vms[value] for key, value in fields.items() if key.startswith("InstanceId.")]

    def _image(self) -> str:
        return self.ec2.register_image(name="stand-in").id
