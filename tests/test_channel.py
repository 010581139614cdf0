"""The channel's door, its decoder and the hub's journal."""

import contextlib
import io
import os
import socket
import tarfile

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acc_jupyter import api
from acc_jupyter.errors import AccError
from acc_jupyter.protocol import archives, wire
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub import journal
from acc_jupyter.remote.supervisor.pipes import Chatter, Masker


def test_a_stranger_can_run_nothing_read_nothing_and_hold_up_no_one(acc_home, tmp_path):
    cluster = api.launch(infra="local", framework="none", ray=False)
    address = ("127.0.0.1", cluster.record.site.port)
    with pytest.raises(ConnectionError):
        wire.authenticate(socket.create_connection(address), b"wrong key", m.ClientHello("x", 0))
    request = m.Request("x", 1, [m.Execute(f"open('{tmp_path}/ran', 'w')")])
    for attempt in (wire.frame(m.ClientHello("x", 0)) + wire.frame(request), os.urandom(5000), b"\xff" * 100):
        with socket.create_connection(address) as stranger, contextlib.suppress(ConnectionResetError):
            assert wire.read_exactly(stranger, 20).startswith(wire.GREETING)
            stranger.sendall(attempt)
            assert stranger.recv(1) == b""
    with contextlib.ExitStack() as loiterers:
        for _ in range(600):
            loiterers.enter_context(socket.create_connection(address))
        cluster.disconnect()
        assert cluster.run("print('served')", quiet=True).stdout == ["served\n"]
    assert not (tmp_path / "ran").exists()


@given(st.lists(st.text(), max_size=5), st.integers(1, 40))
def test_frames_survive_any_split(texts, size):
    sent = [m.Event(number, "r", 0, m.Text("stdout", text)) for number, text in enumerate(texts)]
    data, frames = b"".join(map(wire.frame, sent)), wire.Frames()
    assert [
        message for start in range(0, len(data), size) for message in frames.feed(data[start : start + size])
    ] == sent


@given(st.binary(max_size=200))
def test_garbage_is_a_decode_error_or_a_message(data):
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
        (message,) = wire.Frames().feed(wire.LENGTH.pack(len(data)) + data)
        assert isinstance(message, m.Message)


def test_an_overlong_frame_is_refused_before_it_is_read():
    with pytest.raises(msgspec.DecodeError):
        list(wire.Frames().feed(wire.LENGTH.pack(wire.MAX_FRAME + 1)))


def test_the_journal_is_bounded_and_restores_the_queue_after_a_torn_write(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1000)
    first = journal.Journal(tmp_path, journal.State())
    first.append(request := m.Request("client", 7, [m.Execute("x")]))
    for number in range(1, 501):
        first.append(journal.Logged(m.Event(number, request.id, 0, m.Text("stdout", "." * 50)), said=(0, number)))
    assert len(list(tmp_path.iterdir())) == journal.SEGMENTS
    with max(tmp_path.iterdir()).open("ab") as file:
        file.write(wire.frame(request)[:-3])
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
