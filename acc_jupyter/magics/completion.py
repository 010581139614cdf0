"""Tab completion on our magics' lines and in the spec of a launch cell. It asks nothing of the network."""

import argparse
import re
from collections.abc import Iterable
from typing import Any

from acc_jupyter.errors import AccError

_MAGIC_LINE = re.compile(r"\s*(?:\w+\s*=\s*)?%%?(acc_\w+)\s(.*)")
_KEY = re.compile(r"( *)(?:- +)?(\w+):(?:\s(.*)|$)")
_SWITCHES = ("use_spot", "simulate", "recover", "kuberay", "multi_host", "gcp_queued_resource", "flex_start", "down")


def _values(key: str) -> list[str]:
    """For a key of the spec, or the flag that stands for it."""
    from acc_jupyter import hardware, providers, state

    if key in ("accelerators", "filter"):
        return ["tpu", "gpu", "neuron"] * (key == "filter") + hardware.names()
    if key in ("name", "cluster"):
        return state.names()
    if key in ("infra", "cloud"):
        return providers.kinds()
    return ["jax", "none"] if key == "framework" else ["true", "false"] * (key in _SWITCHES)


def _keys(parent: str) -> Iterable[str]:
    from acc_jupyter import spec
    from acc_jupyter.spec import loader, resources, skypilot

    if parent in ("any_of", "ordered"):
        keys: Iterable[str] = resources.ALTERNATIVE_KEYS
    else:
        keys = {
            "": loader.KEYS,
            "resources": resources.KEYS,
            "kubernetes": spec.Kubernetes.__struct_fields__,
            "gcp": spec.Gcp.__struct_fields__,
            "aws": spec.Aws.__struct_fields__,
            "autostop": ("idle_minutes", "down", "hook"),
            "accelerator_args": ("runtime_version", "multi_host", "gcp_queued_resource"),
        }.get(parent, ())
    # SkyPilot's other keys are read, but do nothing here.
    return [key for key in keys if key not in (*skypilot.TASK_KEYS, *skypilot.RESOURCE_KEYS)]


def _parent(above: list[str], line: str) -> str:
    def depth(text: str) -> int:
        return len(text) - len(text.lstrip(" -"))

    outer = (key[2] for text in reversed(above) if depth(text) < depth(line) and (key := _KEY.match(text)))
    return next(outer, "")


def _in_spec(above: list[str], line: str) -> tuple[str, list[str]]:
    word, parent = re.split(r"[\s\[{,]", line)[-1], _parent(above, line)
    if (key := _KEY.match(line)) and key[3] is not None:
        return word, _values(key[2]) if key[2] in _keys(parent) else []
    if line.strip(" -") != word.strip("-"):
        return word, []
    return word, _values(parent) if parent == "accelerators" else [f"{key}: " for key in _keys(parent)]


def _on_line(parser: argparse.ArgumentParser, text: str) -> tuple[str, list[str]] | None:
    *before, word = re.split(r"\s+", text)
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    if word.startswith("-"):
        return word, list(flags)
    positional = next((action for action in parser._actions if not action.option_strings), None)
    flag = flags.get(before[-1]) if before else None
    if not (action := flag if flag and flag.nargs != 0 else positional):
        return word, list(flags)
    values = [str(choice) for choice in action.choices or ()] or _values(action.dest)
    # IPython knows better about variables and files.
    return (word, values) if values or action.dest in ("name", "cluster") else None


def suggest(shell: Any, text: str) -> tuple[str, list[str]] | None:
    """The word that ends `text`, and what it could become. `None` where that is not ours to say."""
    *above, line = text.lstrip("\n").split("\n")
    found = None
    if above and above[0].split()[:1] == ["%%acc_launch"]:
        found = _in_spec(above[1:], line)
    elif called := _MAGIC_LINE.fullmatch(line):
        magic = shell.find_line_magic(called[1]) or shell.find_cell_magic(called[1])
        found = _on_line(magic.parser, called[2]) if hasattr(magic, "parser") else None
    if found is None:
        return None
    word, candidates = found
    spellings = (word.lower(), f"tpu-{word.lower()}")
    return word, [candidate for candidate in candidates if candidate.lower().startswith(spellings)]


def install(shell: Any) -> None:
    from IPython.core import completer

    if not hasattr(completer, "context_matcher"):  # before IPython 8.6, a matcher cannot see the whole cell
        return

    @completer.context_matcher(identifier=__name__, priority=100)
    def match(context: Any) -> dict[str, Any]:
        above = context.full_text.split("\n")[: context.cursor_line]
        try:
            found = suggest(shell, "\n".join([*above, context.text_until_cursor]))
        except AccError:
            found = None
        if not found:
            return {"completions": []}
        completions = [completer.SimpleCompletion(text, type="keyword") for text in found[1]]
        return {"completions": completions, "matched_fragment": found[0], "suppress": True}

    matchers = shell.Completer.custom_matchers
    matchers[:] = [*(each for each in matchers if getattr(each, "__module__", "") != __name__), match]
