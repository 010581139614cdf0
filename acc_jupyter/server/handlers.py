"""The HTTP side: who may ask, and how an answer or an error is sent."""

import asyncio
import importlib
import json
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado.web import authenticated

from acc_jupyter.errors import AccError, NoCluster, SpecError


class _Handler(APIHandler):
    auth_resource = "acc_jupyter"

    async def answer(self, question: str, *arguments: str) -> None:
        """In a thread, import included, since an infra may be slow and the server has kernels to serve."""

        def ask() -> Any:
            return getattr(importlib.import_module("acc_jupyter.server.answers"), question)(*arguments)

        try:
            body = await asyncio.to_thread(ask)
        except AccError as error:
            self.set_status(404 if isinstance(error, NoCluster) else 400 if isinstance(error, SpecError) else 409)
            body = {"message": str(error)}
        await self.finish(json.dumps(body))


class _Polled(_Handler):
    _track_activity = False  # or an open sidebar would keep an idle server from being culled


class Clusters(_Polled):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer("clusters")


class Memory(_Polled):
    @authenticated
    @authorized
    async def get(self, name: str) -> None:
        await self.answer("memory", name)


class Availability(_Polled):
    @authenticated
    @authorized
    async def get(self) -> None:
        await self.answer("availability", self.get_query_argument("infra", ""))


class Action(_Handler):
    @authenticated
    @authorized
    async def post(self, name: str, verb: str) -> None:
        await self.answer("perform", verb, name)


def routes(base_url: str) -> list[tuple[str, type[APIHandler]]]:
    handlers: dict[str, type[APIHandler]] = {
        "clusters": Clusters,
        "clusters/([^/]+)/memory": Memory,
        "clusters/([^/]+)/(extend|stop|release)": Action,
        "availability": Availability,
    }
    return [(url_path_join(base_url, "acc_jupyter", path), handler) for path, handler in handlers.items()]
