"""The base of every message."""

import msgspec


class Message(msgspec.Struct, tag=True, array_like=True):
    """Running clusters and stopped hosts' journals outlast a release, so fields are added last, with defaults."""
