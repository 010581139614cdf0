"""One entry of `file_mounts`, as a host is told of it."""

import msgspec


class Mount(msgspec.Struct, frozen=True, kw_only=True):
    target: str
