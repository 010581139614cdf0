"""YAML text to nodes.

PyYAML parses, and the tree is put together here from its events: its own loaders guess types (`3.10`, `no`),
let a duplicate key win, forget lines and put no bound on aliases.
"""

import dataclasses
import re
from pathlib import Path

import yaml

from acc_jupyter.errors import SpecError
from acc_jupyter.spec.nodes import MAX_BYTES, MAX_DEPTH, MAX_VALUES, Node, label

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_HARMLESS_TAGS = (None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq", "set")))
_PYTHON = re.compile(
    r"(import|def|class|assert|del)\s+\w|from\s+[\w.]+\s+import\b|(for|while|with|if)\s.*:|try:"
    r"|[A-Za-z_][\w.]*(\(|(, ?\w+)*\s*[-+*]?=)|[@!%]%?[a-z]"
)
_UNSPACED_KEY = re.compile(r"\s*([A-Za-z_]\w*):[^ \t/]")
_TOO_DEEP = (f"Values are nested more than {MAX_DEPTH} levels deep.", "flatten them.")


def read_file(path: Path) -> Node:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
    else:
        return read(data, origin=str(path))
    raise SpecError(f"Cannot read {path}: {reason}.", f"check the path; a relative one starts at {Path.cwd()}.")


def read(source: str | bytes, *, first_line: int = 1, origin: str = "") -> Node:
    """The mapping that a document holds, which may be empty."""
    if len(source) > MAX_BYTES:
        raise SpecError(
            f"{origin or 'The spec'} is larger than {MAX_BYTES >> 20} MiB.",
            "check that it is the right file, and keep data and long scripts in workdir.",
        )
    # A lone surrogate then fails as any other bad byte does.
    data = source.encode(errors="surrogatepass") if isinstance(source, str) else source
    return _Reader(data, first_line, origin).document()


class _Reader:
    def __init__(self, data: bytes, first_line: int, origin: str) -> None:
        self.data, self.first_line, self.origin = data, first_line, origin
        self.events = yaml.parse(data, _Parser)
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        """Each anchor's node, and the values, characters and levels that an alias to it brings in."""
        self.values = self.characters = self.deepest = 0

    def document(self) -> Node:
        try:
            root = self._only_document()
        except yaml.MarkedYAMLError as error:
            failure = self._python_code() or self._broken(error)
        except yaml.reader.ReaderError as error:
            failure = self._at(self.data.count(b"\n", 0, error.position)).error(
                "This is not UTF-8 text, or it contains a control character.", "save it as plain text in UTF-8."
            )
        except SpecError as error:
            failure = self._python_code() or error
        else:
            if isinstance(root.value, str) and re.fullmatch(r"\S+\.ya?ml", root.value):
                raise root.error("This is a file's name, not its contents.", "pass it with -f, or in Python as a Path.")
            if not isinstance(root.value, dict):
                raise (
                    self._python_code()
                    or self._unspaced_key(range(len(self._lines())))
                    or root.error(
                        "Expected keys and values.",
                        "write lines such as 'accelerators: tpu-v6e-16'. Python code belongs in a %%acc_run cell.",
                    )
                )
            # `for x in y:` and its body make a sound YAML mapping.
            if all(key.isidentifier() for key in root.value) or not (code := self._python_code()):
                return root
            failure = code
        raise failure

    def _only_document(self) -> Node:
        documents: list[Node] = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, "the spec", 0)).value is not None:
                documents.append(node)
        match documents:
            case []:
                return Node({})
            case [root]:
                return root
            # SkyPilot's pipelines begin with a document that only names them.
            case [Node(dict() as header), Node(dict() as task) as root] if header.keys() == {"name"}:
                return root.holding(task if "name" in map(str.lower, task) else header | task)
        raise documents[1].error(
            "A second YAML document starts here.",
            "keep one task, without '---' inside it; for a pipeline, save each as a file and acc exec them in turn.",
        )

    def _node(self, event: yaml.Event, key: str, depth: int, at: Node | None = None) -> Node:
        """`at` is the key's own node: a value is reported at its key's line."""
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        here = Node(None, (at or self._at(event.start_mark.line)).where, key)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise here.error("This alias has no complete anchor above it.", "quote text that starts with '*'.")
            node, values, characters, levels = self.anchors[event.anchor]
            self._spend(here, values, characters, depth + levels)
            return dataclasses.replace(node, where=here.where, key=key)
        if getattr(event, "tag", None) not in _HARMLESS_TAGS:
            raise here.error("YAML tags are not supported.", "quote text that starts with '!'.")

        values, characters, outer_deepest, self.deepest = self.values, self.characters, self.deepest, depth
        self._spend(here, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            plain = not event.style and event.tag is None
            node = Node(None if plain and event.value in _NULLS else event.value, here.where, key, plain)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                items.append(self._node(item, key, depth + 1))
            node = here.holding(items)
        else:
            node = here.holding(self._mapping(depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = node, self.values - values, self.characters - characters, self.deepest - depth
        self.deepest = max(self.deepest, outer_deepest)
        return node

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self._node(event, "a key", depth)
            name = key.text()
            value = self._node(next(self.events), label(name), depth, at=key)
            if name == "<<" and key.plain:
                for source in value.items():
                    merged = source.mapping() | merged
            elif name in own:
                first = own[name].where.rpartition(" ")[2]
                raise key.error(f"{label(name)} is given twice, first on line {first}.", "keep one.")
            else:
                own[name] = value
        return merged | own

    def _spend(self, here: Node, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise here.error(*_TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_BYTES:
            raise here.error(
                f"With aliases written out, there are over {MAX_VALUES} values or {MAX_BYTES >> 20} MiB of text.",
                "use fewer values and aliases.",
            )

    # What follows explains a failure. It never quotes a line, which might hold a secret.

    def _broken(self, error: yaml.MarkedYAMLError) -> SpecError:
        marks = [mark.line for mark in (error.context_mark, error.problem_mark) if mark]
        lines = self._lines()
        unclosed = "flow" in (error.context or "") or "quoted" in (error.context or "")
        index = marks[0] if unclosed or "simple key" in (error.context or "") else marks[-1]
        line = lines[index] if index < len(lines) else ""
        if re.match(r" *\t", line):
            return self._at(index).error("This line is indented with a tab.", "indent with spaces.")
        if line.startswith("```"):
            return self._at(index).error("This line is a Markdown fence.", "remove the lines that start with ```.")
        if "nesting depth" in (error.problem or ""):  # The parser looks ahead, so its own limit may trip first.
            return self._at(index).error(*_TOO_DEEP)
        # Text without ': ' runs on into the next line, where the parser first notices.
        previous = next((i for i in reversed(range(min(index, len(lines)))) if lines[i].strip()[:1] not in "#"), index)
        advice = (
            "close every bracket and quote. Inside [ ], quote entries such as 'jax[tpu]' and '${NAME}'."
            if unclosed
            else "check the indentation, and quote text that contains ': ' or starts with a symbol."
        )
        return self._unspaced_key(range(previous, index + 1)) or self._at(index).error(
            f"This is not valid YAML ({error.problem}).", advice
        )

    def _unspaced_key(self, indexes: range) -> SpecError | None:
        for index, line in enumerate(self._lines()):
            if index in indexes and (key := _UNSPACED_KEY.match(line)):
                if key[0][-1].isspace():
                    return self._at(index).error(
                        f"The space after '{label(key[1])}:' is a special one, as web pages use.", "type it again."
                    )
                return self._at(index).error(f"There is no space after '{label(key[1])}:'.", "write 'key: value'.")
        return None

    def _python_code(self) -> SpecError | None:
        for index, line in enumerate(self._lines()):
            if _PYTHON.match(line[:200]):
                return self._at(index).error(
                    "This looks like Python, where YAML was expected.",
                    "write settings as 'key: value', and put code in a %%acc_run cell of its own.",
                )
        return None

    def _lines(self) -> list[str]:
        return [line.decode("utf-8-sig", errors="replace") for line in self.data.splitlines()]

    def _at(self, index: int) -> Node:
        line = index + self.first_line
        return Node(None, f"{self.origin}, line {line}" if self.origin else f"Line {line}")
