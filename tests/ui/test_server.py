"""The server extension, over HTTP."""

import re

import pytest
import requests

from acc_jupyter import api, state
from acc_jupyter.server import answers, handlers
from tests.ui import examples

READS = ["clusters", "clusters/guarded/memory", "availability"]
WRITES = [f"clusters/guarded/{verb}" for verb in ("extend", "stop", "release")]


@pytest.fixture(scope="module")
def cluster(server):
    return api.launch(name="guarded", infra="sim", framework="none", ray=False)


def ask(server, method, path):
    return requests.request(
        method, f"{server.url}acc_jupyter/{path}", headers={"Authorization": f"token {server.token}"}
    )


def test_the_paths_tested_here_cover_every_route():
    for pattern, _ in handlers.routes("/"):
        assert any(re.fullmatch(pattern, f"/acc_jupyter/{path}") for path in READS + WRITES), pattern


@pytest.mark.parametrize("path", READS + WRITES)
def test_a_request_without_a_login_is_refused(server, cluster, path):
    # With a matching XSRF pair, so that it is the login that is missed.
    options = {"cookies": {"_xsrf": "abcd"}, "headers": {"X-XSRFToken": "abcd"}, "allow_redirects": False}
    response = requests.request("POST" if path in WRITES else "GET", f"{server.url}acc_jupyter/{path}", **options)
    assert response.status_code == 403
    assert state.names() == ["guarded"]


def test_a_write_by_cookie_needs_the_xsrf_token(server, cluster):
    with requests.Session() as browser:
        browser.get(f"{server.url}lab?token={server.token}")
        for path in WRITES:
            refusal = browser.post(f"{server.url}acc_jupyter/{path}")
            assert (refusal.status_code, "_xsrf" in refusal.text) == (403, True)
        extended = browser.post(
            f"{server.url}acc_jupyter/{WRITES[0]}", headers={"X-XSRFToken": browser.cookies["_xsrf"]}
        )
    assert extended.status_code == 200
    assert cluster.status().idle_left_s > 3600


def test_a_get_changes_nothing(server, cluster):
    assert [ask(server, "GET", path).status_code for path in WRITES] == [405] * 3
    assert state.names() == ["guarded"]


def test_reads_hold_no_key_and_leave_the_server_idle(server, cluster):
    def last_activity():
        return requests.get(f"{server.url}api/status", params={"token": server.token}).json()["last_activity"]

    before, responses = last_activity(), [ask(server, "GET", path) for path in READS]
    assert [response.status_code for response in responses] == [200] * 3
    assert [row["name"] for row in responses[0].json()["clusters"]] == ["guarded"]
    assert not any(cluster.record.key in response.text for response in responses)
    assert last_activity() == before


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("POST", "clusters/nothing/release", 404, "no cluster called nothing"),
        ("POST", "clusters/No%20name/release", 400, "cannot name a cluster"),
        ("GET", "availability?infra=moon", 400, "no infra called"),
        ("POST", "clusters/guarded/stop", 409, "cannot be stopped"),
    ],
)
def test_an_error_gives_its_cause(server, cluster, method, path, status, words):
    response = ask(server, method, path)
    assert response.status_code == status
    assert words in response.json()["message"]


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({}, ""),
        ({"idle_left_s": 240}, "train will be released in 4m if it stays idle."),
        ({"idle_left_s": 240, "idle_s": 250}, ""),
        ({"idle_left_s": 240, "busy": True}, ""),
        (
            {"time_left_s": 60, "busy": True, "keeps_disk": True},
            "train will be stopped in 1m, when its time limit or budget runs out.",
        ),
    ],
)
def test_a_warning_comes_shortly_before_a_limit(changes, warning):
    assert answers.warning(examples.summary(**changes)) == warning
