"""Python values as bytes. Arrays travel beside the pickle, straight from and into their own memory."""

import io
import mmap
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import cloudpickle
import msgspec
import numpy as np

from acc_jupyter.errors import AccError
from acc_jupyter.protocol.wire import LENGTH

_PIECE_BYTES = 8 << 20
_TOUCHING_THREADS = 4


def _buffer(index: int, dtype: Any, shape: tuple[int, ...]) -> Any:
    """Stands in a pickle for an array beside it. `Packed.load` supplies the meaning."""


def spread_array(label: str) -> Any:
    """Stands in a pickle for an array whose shards come from several hosts."""


def _device_array(array: Any, weak_type: bool) -> Any:
    import jax

    placed = jax.numpy.asarray(array.item() if weak_type and not array.ndim else array)
    if placed.dtype != array.dtype and not weak_type:
        raise AccError(
            f"A JAX array of {array.dtype} would become {placed.dtype} on the hosts.",
            "run jax.config.update('jax_enable_x64', True) there first.",
        )
    return placed


def _random_key(data: Any, implementation: str) -> Any:
    import jax

    return jax.random.wrap_key_data(data, impl=implementation)


def is_jax_array(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], parts: list[Any], reduce_jax: Callable[[Any], Any]) -> None:
        super().__init__(file, protocol=5)
        self._parts, self._reduce_jax = parts, reduce_jax

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.dtype.hasobject and value.nbytes:
            if value.flags.f_contiguous and not value.flags.c_contiguous:
                return np.transpose, (value.T,)
            self._parts.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return _buffer, (len(self._parts) - 1, value.dtype, value.shape)
        if is_jax_array(value):
            jax = sys.modules["jax"]
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                # Not `key_data`, which may launch a computation that the other hosts know nothing of.
                return _random_key, (value._base_array, str(jax.random.key_impl(value)))
            return self._reduce_jax(value)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: Any, meanings: dict[str, Callable[..., Any]]) -> None:
        super().__init__(io.BytesIO(data))
        self._meanings = meanings

    def find_class(self, module: str, name: str) -> Any:
        ours = module == __name__ and name in self._meanings
        return self._meanings[name] if ours else super().find_class(module, name)


def _stay_jax(array: Any) -> Any:
    return _device_array, (np.asarray(array), array.weak_type)


def _touched(piece: Any) -> Any:
    piece[:: mmap.PAGESIZE] = 0
    return piece


def _fill(part: Any, file: Any) -> None:
    """The system takes longer to supply a new array's pages than we do to fill them, so threads ask ahead."""
    if len(part) <= _PIECE_BYTES or not threading.main_thread().is_alive():  # Python starts no pool while it exits
        file.readinto(part)
        return
    with ThreadPoolExecutor(min(_TOUCHING_THREADS, os.cpu_count() or 1)) as pool:
        for piece in pool.map(_touched, np.split(part, range(_PIECE_BYTES, len(part), _PIECE_BYTES))):
            file.readinto(piece)


class Packed:
    """Pickles and the array buffers that they refer to."""

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._pickles: dict[str, int] = {}

    @property
    def size(self) -> int:
        return sum(len(part) for part in self._parts)

    def add(self, key: str, value: object, reduce_jax: Callable[[Any], Any] = _stay_jax) -> None:
        file = io.BytesIO()
        _Pickler(file, self._parts, reduce_jax).dump(value)
        self._pickles[key] = len(self._parts)
        self._parts.append(file.getbuffer())

    def detach(self) -> None:
        """Copy the arrays, so that later changes to them are not sent."""
        self._parts = [bytes(memoryview(part)) for part in self._parts]

    def write(self, file: IO[bytes]) -> None:
        header = msgspec.msgpack.encode((self._pickles, [len(part) for part in self._parts]))
        file.write(LENGTH.pack(len(header)) + header)
        for part in self._parts:
            file.write(part)

    @classmethod
    def read(cls, file: Any) -> "Packed":
        packed = cls()
        packed._pickles, sizes = msgspec.msgpack.decode(file.read(LENGTH.unpack(file.read(LENGTH.size))[0]))
        for size in sizes:
            packed._parts.append(np.empty(size, np.uint8))
            _fill(packed._parts[-1], file)
        return packed

    def load(self, key: str, spread: Callable[[str], Any] = spread_array) -> Any:
        parts = self._parts
        meanings: dict[str, Callable[..., Any]] = {
            _buffer.__name__: lambda index, dtype, shape: parts[index].view(dtype).reshape(shape),
            spread_array.__name__: spread,
        }

        return _Unpickler(parts[self._pickles[key]], meanings).load()


Shard = tuple[str, tuple[int, ...], tuple[slice, ...], Any]
"""An array's label and shape, and the index and data of one part of it."""


def assemble(label: str, shards: Iterable[Shard]) -> Any:
    """A whole array from the shards that the hosts sent, which must cover it exactly once."""
    own: Sequence[Shard] = [shard for shard in shards if shard[0] == label]
    layouts = {(shape, data.dtype) for _, shape, _, data in own}
    places = {repr(index) for _, _, index, _ in own}
    if len(layouts) == 1 and len(places) == len(own):
        whole = np.empty(*layouts.pop())
        if sum(data.size for *_, data in own) == whole.size:
            for _, _, index, data in own:
                whole[index] = data
            return whole
    raise AccError(
        f"{label} is sharded over several hosts, and not all of them hold their part of it under that name.",
        "assign it in a cell that runs on every host, and pull it again.",
    )
