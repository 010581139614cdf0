"""The output of several hosts as one."""

from hypothesis import given
from hypothesis import strategies as st

from acc_jupyter.display.merge import Merger
from acc_jupyter.display.screen import Screen
from acc_jupyter.protocol.messages import Text
from acc_jupyter.units import parse_hosts


class Recorder(Screen):
    def __init__(self):
        super().__init__()
        self.shown = {"stdout": "", "stderr": ""}

    def text(self, name, text):
        self.shown[name] += text


def merged(steps, hosts=3):
    """A step is a host's text, or `None` for the patience running out."""
    screen = Recorder()
    merger = Merger(screen, list(range(hosts)), print, False)
    for step in steps:
        merger.feed(step[0], Text(*step[1:])) if step else merger.flush(final=False)
    merger.flush(final=True)
    return screen.shown


STEPS = st.none() | st.tuples(st.integers(0, 2), st.sampled_from(["stdout", "stderr"]), st.text("ab\n", max_size=6))


@given(st.lists(STEPS, max_size=40))
def test_no_line_is_lost_repeated_reordered_or_put_on_the_wrong_stream(steps):
    for name, shown in merged(steps).items():
        labelled = [line.split(" ", 2) for line in shown.splitlines()]
        for host in range(3):
            printed = "".join(step[2] for step in steps if step and step[:2] == (host, name))
            assert [text for _, hosts, text in labelled if host in parse_hosts(hosts[:-1], 3)] == printed.splitlines()


def test_one_hosts_extra_line_does_not_split_the_common_ones():
    steps = [(host, "stdout", "a\nsaving\nb\nc\n" if host == 1 else "a\nb\nc\n") for host in range(3)]
    assert merged(steps)["stdout"] == "[hosts 0-2] a\n[host 1] saving\n[hosts 0-2] b\n[hosts 0-2] c\n"


def test_a_line_that_ends_in_crlf_is_no_progress_bar():
    steps = [(0, "stdout", "zero\r"), (1, "stdout", "one\r\n"), (0, "stdout", "\n")]
    assert merged(steps, 2)["stdout"] == "[host 0] zero\n[host 1] one\n"


def test_a_line_printed_over_a_progress_bar_is_kept_from_every_host():
    steps = [
        (host, "stderr", f"\r 10%\r    \rwarning from {host}\n\r 10%\r100%|##| 5/5 [00:0{host}]\n") for host in range(2)
    ]
    shown = merged(steps, 2)["stderr"]
    assert "warning from 0" in shown and "[host 1] warning from 1" in shown and shown.count("100%") == 1


def test_each_bar_shows_once_whoever_draws_it():
    steps = [(host, "stderr", "\r 50%\r100%\n") for host in (0, 1)] + [
        (1, "stdout", "\raccuracy 97%\n"),
        (1, "stderr", "\r2/2\n"),
    ]
    assert merged(steps, 2) == {"stderr": "\r[host 0] 100%\n\r[host 1] 2/2\n", "stdout": "\r[host 1] accuracy 97%\n"}
