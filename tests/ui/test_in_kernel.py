"""Completion, help and --watch, in a real kernel."""

import pytest

from acc_jupyter import api
from tests import support
from tests.notebook import Notebook


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with Notebook(tmp_path_factory.mktemp("notebook")) as started:
        started.run("import acc_jupyter as acc; acc.launch(name='watched', infra='sim', framework='none', ray=False)")
        yield started
    support.release_everything()


def completed(notebook, code):
    """The cell's last line after each completion."""
    reply = notebook.finish(notebook.track(notebook.client.complete(code))).reply
    return {(code[: reply["cursor_start"]] + match).split("\n")[-1] for match in reply["matches"]}


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("%acc_avail --n", {"%acc_avail --nodes"}),
        ("%%acc_run --ba", {"%%acc_run --background"}),
        ("x = 1\n%acc_down wa", {"%acc_down watched"}),
        ("%acc_devices --watch -c ", {"%acc_devices --watch -c watched"}),
        ("%acc_auto o", {"%acc_auto on", "%acc_auto off"}),
        ("%acc_launch --gpus h2", {"%acc_launch --gpus H200"}),
        ("%%acc_launch\naccel", {"accelerators: ", "accelerator_args: "}),
        ("%%acc_launch a\naccelerators: v6e-25", {"accelerators: tpu-v6e-256"}),
        ("%%acc_launch\naccelerators: [L4, inferentia2", {"accelerators: [L4, Inferentia2"}),
        ("%%acc_launch\nany_of:\n- infra: si", {"- infra: sim"}),
        ("%%acc_launch\nkubernetes:\n  queue: a\n  na", {"  namespace: "}),
        ("%%acc_launch\nsetup: |\n  accel", set()),
        ("isinstanc", {"isinstance"}),
    ],
)
def test_completion(notebook, code, lines):
    assert completed(notebook, code) == lines


def test_help_has_an_example_the_keys_and_the_flags(notebook):
    text = notebook.run("%%acc_launch?").reply["payload"][0]["data"]["text/plain"]
    for part in ("accelerators: tpu-v6e-16", "time_limit", "--retry-until-up"):
        assert part in text


def test_a_watch_follows_changes_until_it_is_run_again_and_is_not_activity(notebook):
    def shown(cell):
        return cell.of("display_data", "update_display_data")[-1]["data"]["text/plain"]

    cluster = api.get("watched")
    support.wait_for(lambda: not cluster.status().busy)
    left = cluster.status().idle_left_s
    status, devices = notebook.run("%acc_status --watch"), notebook.run("%acc_devices --watch")
    notebook.until(lambda: cluster.status().idle_left_s < left - 7)  # any look that counted would put it back
    assert "watched" in shown(status)

    cluster.down()
    notebook.until(lambda: "No clusters" in shown(status) and "No longer watching" in shown(devices))
    assert "Watching" in shown(status)
    notebook.run("%acc_status")
    notebook.until(lambda: "No longer watching" in shown(status))
