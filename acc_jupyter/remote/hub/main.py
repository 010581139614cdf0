"""The hub's process: hands each connection and message to the part that it is for, and keeps time."""

import asyncio
import functools
import resource
import socket
from collections.abc import Awaitable, Callable

import uvloop

from acc_jupyter.errors import AccError
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.hub.door import Door
from acc_jupyter.remote.hub.parts import Parts
from acc_jupyter.remote.hub.queries import Queries
from acc_jupyter.remote.hub.refusal import refuse
from acc_jupyter.remote.peer import Peer, spawn


class Hub:
    def __init__(self, host: Host) -> None:
        self._parts = Parts(host)
        self._queries = Queries(self._parts)

    async def welcome(self, sock: socket.socket, hello: m.Wire) -> None:
        match hello:
            case m.ClientHello():
                await self._parts.feed.connection(hello, self._heard).adopt(sock)
            case m.HostHello():
                await self._parts.fleet.connection(hello).adopt(sock)
            case m.RayHello():
                await self._parts.ownership.connection().adopt(sock)
            case m.Join():
                self._parts.relay.join(sock, hello)

    def _heard(self, client: Peer, message: m.Wire) -> None:
        match message:
            case m.Request():
                self._parts.requests.take(message)
            case m.Interrupt():
                self._parts.requests.interrupt(message)
                self._parts.jobs.cancel(message)
            case m.Ask():
                client.answer(message, self._queries.answer(message))

    async def run(self) -> None:
        self._parts.requests.advance()
        jobs = spawn(self._parts.jobs.run())
        while not jobs.done():
            self._parts.lifetime.tick(self._parts.active or self._parts.fleet.booting)
            self._parts.fleet.tick()
            self._parts.feed.tick()
            if self._parts.journal.state.launched:  # until then, it is the launch's error
                for request in ["", *([job.id] if (job := self._parts.jobs.current) else [])]:
                    self._parts.ownership.tell_if_ray_died(request)
            await asyncio.sleep(1)
        jobs.result()


async def _serve(host: Host, listeners: tuple[str, ...]) -> None:
    def open_door(welcome: Callable[[socket.socket, m.Wire], Awaitable[None]]) -> list[asyncio.Task[None]]:
        door = Door(host.key, welcome)
        return [spawn(door.serve(socket.socket(fileno=int(listener)))) for listener in listeners]

    try:
        hub = Hub(host)
    except AccError as error:
        await asyncio.wait(open_door(functools.partial(refuse, error)))
    else:
        open_door(hub.welcome)
        await hub.run()


def main(folder: str, *listeners: str) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(hard, 8192), hard))
    uvloop.run(_serve(Host(folder), listeners))
