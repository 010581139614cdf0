"""Reads a magic's line as a shell would, with a short error for a bad one."""

import argparse
import functools
import inspect
import io
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from acc_jupyter.errors import SpecError, did_you_mean

if TYPE_CHECKING:
    from acc_jupyter.cluster import Cluster

Argument = tuple[tuple[str, ...], dict[str, Any]]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        word = message.removeprefix("unrecognized arguments: ").split()[0]
        hint = did_you_mean(word, self._option_string_actions) if word.startswith("-") else ""
        raise SpecError(f"{self.prog}: {message}.{hint}", " ".join(self.format_usage().split()))


def words_of(line: str) -> list[str]:
    """As in a shell, `#` begins a comment only at the start of a word. `shlex` would cut `run#3` short."""
    lexer = shlex.shlex(stream := io.StringIO(line), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words = []
    while not line[stream.tell() :].lstrip().startswith("#") and (word := lexer.get_token()) is not None:
        words.append(word)
    return words


def argument(*flags: str, **options: Any) -> Argument:
    return flags, options


def switch(flag: str, help: str) -> Argument:
    return argument(flag, action="store_true", help=help)


def names(text: str) -> list[str]:
    return text.replace(",", " ").split()


CLUSTER = argument("-c", "--cluster", metavar="NAME", help="Another cluster than the current one.")
HOSTS = argument("--hosts", help="By JAX process index, such as 0,2-3 or all.")


def api() -> Any:
    from acc_jupyter import api

    return api


def cluster(args: argparse.Namespace) -> "Cluster":
    found: Cluster = api().get(getattr(args, "name", None) or args.cluster)
    return found


def takes(*arguments: Argument) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives a magic its parsed line in place of the text, and adds the usage to its help."""

    def decorate(magic: Callable[..., Any]) -> Callable[..., Any]:
        parser = _Parser(f"%{magic.__name__}", add_help=False, allow_abbrev=False)
        for flags, options in arguments:
            parser.add_argument(*flags, **options)

        @functools.lru_cache(256)
        def parse(line: str) -> argparse.Namespace:
            try:
                words = words_of(line)
            except ValueError as error:
                parser.error(str(error).lower())
            return parser.parse_intermixed_args(words)

        @functools.wraps(magic)
        def parsed(self: Any, line: str, *cell: str) -> Any:
            return magic(self, parse(line), *cell)

        parsed.__doc__ = f"{inspect.cleandoc(magic.__doc__ or '')}\n\n{parser.format_help()}"
        parsed.parser = parser  # type: ignore[attr-defined]
        return parsed

    return decorate
