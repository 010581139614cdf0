"""Stands in for a hub that cannot start, and tells every client why. It leaves the disk as it is."""

import socket

from acc_jupyter.errors import AccError
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.peer import Peer


async def refuse(error: AccError, sock: socket.socket, hello: m.Wire) -> None:
    def heard(message: m.Wire) -> None:
        if isinstance(message, m.Ask):
            peer.send(m.Answer(message.number, problem=m.Problem.of(error)))
        elif isinstance(message, m.Request):
            peer.send(m.Event(0, message.id, -1, m.Finished(m.Problem.of(error))))

    peer = Peer(heard)
    await peer.adopt(sock)
    if isinstance(hello, m.ClientHello):
        peer.send(m.Welcome(0, 0, []))
