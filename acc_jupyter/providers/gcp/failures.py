"""Google's errors, typed by what the launch should do about them."""

import re

from google.api_core import exceptions as google

from acc_jupyter.errors import AccError, InfraError, LaunchError, QuotaExceeded, Unavailable
from acc_jupyter.providers.gcp.credentials import LOG_IN

TRY_ELSEWHERE = "try another zone, wait with --retry-until-up, or queue with `gcp_queued_resource: true`."


def passing(error: Exception) -> bool:
    """Whether the same call may work in a moment."""
    throttled = isinstance(error, google.ResourceExhausted) and "per minute" in error.message
    return throttled or isinstance(error, google.ServiceUnavailable | google.DeadlineExceeded)


def of_call(error: google.GoogleAPIError, project: str) -> InfraError:
    if isinstance(error, google.RetryError):
        return InfraError(
            f"Cloud TPU did not answer for project {project}: {error.cause}", "check the network, and retry."
        )
    text = getattr(error, "message", str(error))
    if isinstance(error, google.Unauthenticated):
        return InfraError(f"Google Cloud rejected the credentials: {text}", LOG_IN)
    if isinstance(error, google.PermissionDenied):
        if error.reason == "SERVICE_DISABLED" or "or it is disabled" in text:
            step = f"run `gcloud services enable tpu.googleapis.com --project {project}`."
        elif "actAs" in text or "serviceAccountUser" in text:
            step = grant(project, "user:YOU", "roles/iam.serviceAccountUser")
        else:
            step = grant(project, "user:YOU", "roles/tpu.admin")
        return InfraError(f"Google Cloud refused: {text}", step)
    return InfraError(f"Cloud TPU failed in project {project}: {text}", "try again in a minute.")


def of_request(error: google.GoogleAPICallError, project: str, infra: str) -> AccError:
    """Why a request for hardware failed, at once or later."""
    text = error.message
    if isinstance(error, google.Unauthenticated | google.PermissionDenied):
        return of_call(error, project)
    if re.search("quota|IN_USE_ADDRESSES", text, re.IGNORECASE):
        return QuotaExceeded(
            f"Not enough quota in {infra}: {text}",
            f"ask for less, or raise it at https://console.cloud.google.com/iam-admin/quotas?project={project}.",
            covers=infra.rpartition("/")[0] + "/" if "in region" in text else "",
        )
    # A stock-out sometimes shows as an internal error, and a queued request that has expired as a deadline.
    sold_out = isinstance(error, google.ResourceExhausted | google.InternalServerError | google.DeadlineExceeded)
    if sold_out or re.search("capacity|PREEMPTED", text):
        return Unavailable(f"{infra} has no capacity: {text}", TRY_ELSEWHERE)
    return LaunchError(f"Cloud TPU refused the request in {infra}: {text}", "correct the spec, and launch again.")


def grant(project: str, member: str, role: str) -> str:
    return f"have an owner run `gcloud projects add-iam-policy-binding {project} --member {member} --role {role}`."
