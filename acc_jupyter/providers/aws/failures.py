"""AWS's errors, typed by what the caller should do about them."""

from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from acc_jupyter.errors import AccError, InfraError, LaunchError, QuotaExceeded, Unavailable

TRY_ELSEWHERE = "try another region or accelerator, or wait with --retry-until-up."
_BAD_CREDENTIALS = {
    *("AuthFailure", "ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "RequestExpired"),
    *("SignatureDoesNotMatch", "UnrecognizedClientException"),
}
_FORBIDDEN = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}
_NO_CAPACITY = {
    *("InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity", "UnfulfillableCapacity"),
    *("Unsupported", "ReservationCapacityExceeded", "InsufficientFreeAddressesInSubnet", "SpotMaxPriceTooLow"),
}
_NO_QUOTA = {"VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded"}


class Refused(InfraError):
    """AWS answered with an error."""

    def __init__(self, cause: str, next_step: str, code: str = "") -> None:
        super().__init__(cause, next_step)
        self.code = code


def of_call(error: Exception, service: str, profile: str | None, region: str) -> InfraError:
    flag = f" --profile {profile}" if profile else ""
    log_in = f"run `aws sso login{flag}`, or `aws configure{flag}` for access keys."
    if isinstance(error, boto.ConnectionError | boto.HTTPClientError | ResponseParserError):
        return InfraError(f"AWS did not answer in {region}: {error}", "check the region's name and the network.")
    if isinstance(error, boto.ParamValidationError):
        return Refused(f"AWS would not accept the request: {error}", "correct the spec.")
    if not isinstance(error, boto.ClientError):
        return InfraError(f"There are no usable AWS credentials: {error}", log_in)
    code, text = (error.response.get("Error", {}).get(key, "") for key in ("Code", "Message"))
    if code in _BAD_CREDENTIALS:
        return Refused(f"AWS rejected the credentials in {region}: {text}", log_in, code)
    if code in _FORBIDDEN:
        return Refused(
            f"AWS does not allow you {service}:{error.operation_name} in {region}: {text.partition(' Encoded')[0]}",
            "have an administrator add the policy in docs/aws.md, with `aws iam put-user-policy` or `put-role-policy`.",
            code,
        )
    return Refused(f"AWS refused {error.operation_name} in {region}: {text} ({code})", "try again in a minute.", code)


def of_request(error: Refused, infra: str) -> AccError:
    """Why a request for instances failed."""
    if error.code in _NO_CAPACITY:
        return Unavailable(error.cause, TRY_ELSEWHERE)
    if error.code in _NO_QUOTA:
        region = infra.split("/")[1]
        step = f"raise it at https://{region}.console.aws.amazon.com/servicequotas/home/services/ec2/quotas."
        return QuotaExceeded(error.cause, step, covers=f"aws/{region}/")
    if error.code in _BAD_CREDENTIALS | _FORBIDDEN:
        return error
    return LaunchError(error.cause, "correct the spec, and launch again.")
