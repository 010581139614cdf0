import pytest

from acc_jupyter.errors import SpecError
from acc_jupyter.units import format_bytes, format_duration, format_hosts, parse_duration, parse_hosts


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30s", 30), ("90m", 5400), (" 1H 30M ", 5400), ("1.5h", 5400), ("2d", 172800), ("10 minutes", 600)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_a_bare_number_takes_the_callers_unit():
    assert parse_duration("010", bare="m") == 600


@pytest.mark.parametrize(
    ("text", "advice"),
    [("90", "90s, 90m or 90h"), ("1:30", "1h30m or 1m30s"), *((bad, "not a") for bad in ("", "-5m", "5ms", "1h30"))],
)
def test_bad_durations(text, advice):
    with pytest.raises(SpecError, match=advice):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-3, "0s"),
        (45, "45s"),
        (59.7, "1m"),
        (61, "1m1s"),
        (3540, "59m"),
        (3605, "1h"),
        (5405, "1h30m"),
        (90000, "1d1h"),
    ],
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize(("n", "text"), [(0, "0 B"), (1023, "1023 B"), (2**20 - 1, "1 MiB"), (3 * 2**29, "1.5 GiB")])
def test_format_bytes(n, text):
    assert format_bytes(n) == text


def test_hosts():
    assert parse_hosts("3, 0,2 - 3", 4) == [0, 2, 3]
    assert parse_hosts("ALL", 2) == [0, 1]
    assert format_hosts([3, 0, 2, 7]) == "0,2-3,7"


@pytest.mark.parametrize(
    ("text", "message"), [("4", "no host 4"), ("0-999999999", "from 0-3"), ("3-1", "not a list"), ("", "not a list")]
)
def test_bad_hosts(text, message):
    with pytest.raises(SpecError, match=message):
        parse_hosts(text, 4)
