"""The channel's door, its decoder and the hub's journal."""

import contextlib
import html
import io
import json
import os
import socket
import sys
import tarfile
import urllib.parse

import msgspec
import psutil
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from acc_jupyter.errors import AccError
from acc_jupyter.protocol import archives, wire
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.site import ray_token
from acc_jupyter.remote import processes
from acc_jupyter.remote.hub import door, journal
from acc_jupyter.remote.supervisor.masking import Masker
from acc_jupyter.remote.supervisor.pipes import Chatter
from tests import fuzz, ports, support
from tests.support import wait_for


@st.composite
def spoiled(draw):
    """A real message with a few pieces replaced, which gets further than noise does."""
    data = bytearray(draw(st.sampled_from(fuzz.SAMPLES)))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 4))] = draw(st.binary(max_size=5))
    return bytes(data)


@pytest.fixture(scope="module")
def doorway():
    with contextlib.closing(fuzz.Doorway()) as made:
        yield made


def test_a_stranger_can_run_nothing_read_nothing_and_hold_up_no_one(two_hosts, tmp_path):
    cluster = two_hosts.cluster
    address = ("127.0.0.1", cluster.record.site.port)
    (hub,) = support.runtime_processes(cluster, "hub.main")
    key = cluster.record.key.encode()
    for wrong in (b"wrong key", b"", ray_token(key).encode()):
        with pytest.raises(ConnectionError):
            wire.authenticate(socket.create_connection(address), wrong, m.ClientHello("x", 0))
    with socket.create_connection(address) as overheard:
        nonce = bytes(wire.NONCE_BYTES)
        answer = nonce + wire.proof(key, b"peer", wire.read_exactly(overheard, 20)[4:] + nonce)
        overheard.sendall(answer)
        wire.read_exactly(overheard, wire.PROOF_BYTES)
    run = wire.frame(m.ClientHello("x", 0)) + wire.frame(m.Request("x", 1, [m.Execute(f"open('{tmp_path}/ran', 'w')")]))
    for attempt in (run, answer + run, os.urandom(5000), b"\xff" * 100):
        with socket.create_connection(address) as stranger, contextlib.suppress(ConnectionResetError):
            assert wire.read_exactly(stranger, 20).startswith(wire.GREETING)
            stranger.sendall(attempt)
            assert stranger.recv(1) == b""
    descriptors = hub.num_fds()
    with contextlib.ExitStack() as loiterers:
        for number in range(700):
            loiterers.enter_context(socket.create_connection(address)).sendall(bytes(number % 48))
        cluster.disconnect()
        assert cluster.run("print('served')", quiet=True).stdout == ["served\n"] * 2
        assert hub.num_fds() < descriptors + door._MOST_STRANGERS + 10
    wait_for(lambda: hub.num_fds() <= descriptors + 1)
    assert not (tmp_path / "ran").exists()


def test_every_port_is_on_loopback_and_rays_ask_for_the_token(two_hosts):
    two_hosts.run("import ray; ray.get(ray.remote(lambda: 1).remote())")
    two_hosts.remote(support.GLOBAL_SUM)
    two_hosts.run(f"%acc_forward {two_hosts.cluster.record.site.port}")
    found = ports.survey(processes.find(two_hosts.cluster.record.id))
    assert [port for port in found if not port.loopback] == []
    assert {port.owner for port in found if port.guard == "token"} >= {"gcs_server", "raylet", "ray_node"}
    assert {port.owner for port in found if not port.guard} == set(ports.JAX)
    here = ports.listening(psutil.Process(two_hosts.value("__import__('os').getpid()")))
    assert {place.ip for place in here} == {"127.0.0.1"}
    two_hosts.run("from acc_jupyter.link.ray_client import RAY")
    assert ports.guard("127.0.0.1", two_hosts.value("RAY._forward.port")) == "token"


def test_a_display_that_cannot_be_decoded_fails_its_cell_and_no_other(two_hosts):
    assert "Expected `str`" in two_hosts.fail("%%acc_run\ndisplay({'text/plain': ''}, metadata={1: 2}, raw=True)").error
    assert "SHOWN" in str(two_hosts.remote("display('shown'.upper())").messages)


def test_a_flood_does_not_push_out_a_slow_handshake_from_another_address(doorway, monkeypatch):
    support.need(sys.platform == "linux", "needs a second loopback address")
    monkeypatch.setattr(door, "_MOST_STRANGERS", 8)

    def call():
        with contextlib.ExitStack() as flood:
            slow = socket.create_connection(doorway.address)
            for _ in range(50):
                stranger = socket.create_connection(doorway.address, source_address=("127.0.0.2", 0))
                wire.read_exactly(flood.enter_context(stranger), 20)
            with wire.authenticate(slow, fuzz.KEY, m.RayHello()):
                slow.recv(1)

    doorway.visit(call)
    assert doorway.admitted[-1] == m.RayHello()


@given(data=spoiled() | st.binary(max_size=200))
def test_no_bytes_get_past_the_handshake_at_either_end(doorway, data):
    doorway.check(data)


@given(st.lists(st.text(), max_size=5), st.integers(1, 40))
def test_frames_survive_any_split(texts, size):
    sent = [m.Event(number, "r", 0, m.Text("stdout", text)) for number, text in enumerate(texts)]
    data, frames = b"".join(map(wire.frame, sent)), wire.Frames()
    assert [
        message for start in range(0, len(data), size) for message in frames.feed(data[start : start + size])
    ] == sent


@settings(max_examples=1000)
@given(spoiled() | st.binary(max_size=200))
@example(b"\x93\xa6Answer\x01" + b"\x91" * 100_000)
@example(b"\x93\xa6Answer\x01\xdd\xff\xff\xff\xff")
def test_garbage_is_a_decode_error_or_a_message(data):
    fuzz.check_decoder(data)


def test_an_overlong_frame_is_refused_before_it_is_read():
    with pytest.raises(msgspec.DecodeError):
        list(wire.Frames().feed(wire.LENGTH.pack(wire.MAX_FRAME + 1)))


@pytest.mark.parametrize("tail", [wire.frame(m.Request("torn", 1, []))[:-3], bytes(4096), b"\xff" * 9], ids=len)
def test_the_journal_is_bounded_and_restores_the_queue_after_a_torn_write(tmp_path, monkeypatch, tail):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1000)
    first = journal.Journal(tmp_path, journal.State())
    first.append(request := m.Request("client", 7, [m.Execute("x")]))
    for number in range(1, 501):
        first.append(journal.Logged(m.Event(number, request.id, 0, m.Text("stdout", "." * 50)), said=(0, number)))
    assert len(list(tmp_path.iterdir())) == journal.SEGMENTS
    with max(tmp_path.iterdir()).open("ab") as file:
        file.write(tail)
    second = journal.Journal(tmp_path, journal.State())
    assert (second.state.queue, second.state.taken, second.state.received) == (
        {request.id: request},
        {"client": 7},
        {0: 500},
    )
    assert [entry.event.number for entry in second.since(450)] == list(range(451, 501))
    assert [entry.event.number for entry in second.since(0)] == list(range(second.oldest() + 1, 501))


def test_an_archive_cannot_write_outside_its_folder_or_leave_half_a_file(tmp_path):
    def archive(name):
        data, entry = io.BytesIO(), tarfile.TarInfo(name)
        entry.size = 5000
        with tarfile.open(fileobj=data, mode="w") as tar:
            tar.addfile(entry, io.BytesIO(bytes(5000)))
        return data.getvalue()

    with pytest.raises(AccError, match="no plain file"):
        archives.unpack(io.BytesIO(archive("../outside")), "in", tmp_path / "in", into=False)
    (tmp_path / "kept").write_text("whole")
    with pytest.raises(tarfile.ReadError):
        archives.unpack(io.BytesIO(archive("kept")[:3000]), "", tmp_path, into=False)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "whole")]


def test_gloos_words_go_however_its_threads_mix_them():
    chatter = Chatter()
    end = " peer ranks. Expected number of connected peer ranks is : "
    pieces = [
        "12\n[Gloo] Rank [Gloo] Rank 01 is connected to 3",
        f"{end}3\n",
        f" is connected to 3{end}",
        "3\n",
        "34\nmine\n",
    ]
    assert "".join(map(chatter.without, pieces)) == "12\n34\nmine\n"


def test_the_start_of_a_secret_is_held_back():
    masker = Masker()
    masker.learn(["hunter22", "line one\nline two"])
    assert masker.mask("a hunter22, line two") == "a ********, ********"
    assert (masker.undecided("is hunt"), masker.undecided("is hunt\n")) == (4, 0)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Z"]), max_size=10))
def test_a_secret_is_masked_however_it_is_quoted_and_wherever_it_is_in_a_message(middle):
    masker, secret = Masker(), f"hunter{middle}22"
    masker.learn([secret, "play"])
    quoted = [
        repr(secret),
        repr(secret.encode()),
        json.dumps(secret),
        urllib.parse.quote(secret, ""),
        html.escape(secret),
    ]
    message = m.Display("display", {"application/json": {secret: (secret, quoted)}}, {})
    masked = masker.within([message, m.Prompt(secret, True), m.Notice(secret)])
    assert "hunter" not in repr(masked) and masked[0].kind == "display"
    assert masker.finds(b"a " + secret.encode()) and not masker.finds(b"hunter")
