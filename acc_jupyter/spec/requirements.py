"""`pip`: lines of a requirements file, checked now so that a slip does not cost a launch."""

import re

from acc_jupyter.errors import did_you_mean
from acc_jupyter.spec.nodes import MAX_VALUES, Node

_WITH_VALUE = (
    *("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "-i", "--index-url", "--extra-index-url"),
    *("-f", "--find-links", "--trusted-host", "--no-binary", "--only-binary", "--use-feature"),
)
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_LONGEST_LINE = 20_000
_PATH_OR_ADDRESS = re.compile(r"[./~]|[\w+]+://|[\w.-]+/|\S+\.(whl|zip|tar\.gz)$")


def requirement_lines(node: Node) -> tuple[str, ...]:
    lines: list[str] = []
    for item in node.items():
        for raw in item.text().replace("\\\n", " ").splitlines():
            if line := " ".join(re.sub(r"(^|\s)#.*", "", raw).split()):
                if len(lines) == MAX_VALUES:
                    raise item.error(f"pip has over {MAX_VALUES} lines.", "list them in a file: '-r requirements.txt'.")
                _check(line, item)
                lines.append(line)
    return tuple(lines)


def _check(line: str, node: Node) -> None:
    if line.startswith("-"):
        option, *value = re.split(r"[ =]|(?<=^-[a-z])(?=\S)", line, maxsplit=1)
        if option not in (*_WITH_VALUE, *_FLAGS):
            suggestion = did_you_mean(option, (*_WITH_VALUE, *_FLAGS))
            raise node.error(
                f"{option[:40]} is not an option of a requirements file.{suggestion}",
                "remove it, or run pip yourself in setup.",
            )
        if option in _WITH_VALUE and not any(value):
            raise node.error(f"{option} in pip has no value.", f"write both in one entry: '{option} VALUE'.")
    elif re.fullmatch(r"\S+\.txt", line):
        raise node.error("A requirements file in pip needs -r before it.", "write '-r requirements.txt'.")
    elif len(line) > _LONGEST_LINE or not (_PATH_OR_ADDRESS.match(line) or _is_requirement(line.split(" --")[0])):
        # An address may carry a password.
        raise node.error(
            f"{line.partition('://')[0][:60]!r} in pip is not a requirement.",
            "list one in each entry, and quote those with a comma: [flax, 'jax>=0.9,<0.11'].",
        )


def _is_requirement(text: str) -> bool:
    # Imported late: it is slow to load, and most specs name plain packages or none.
    if re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?", text):
        return True
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except (InvalidRequirement, RecursionError):
        return False
    return True
