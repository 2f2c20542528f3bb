"""
Reads a YAML file with every scalar as text, since YAML 1.1 takes 0000:13:00.0 for the number 780.

Errors give a line and never quote the file, which may hold secrets.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from exporter.config.values import UsageError, nearest, quoted

MOST_BYTES = 1 << 20
MOST_DEPTH = 20
MOST_VALUES = 100_000  # with aliases written out, and long text as one for each 100 characters
_NULLS = ("", "~", "null", "Null", "NULL")
_NO_BREAK_SPACE = rb"(?m)^[ -]{0,80}(?:[\w.-]{1,80}:)?\xc2\xa0"  # where it would silently become part of a key
_HINTS = {
    rb"(?m)^\t": "indent with spaces, not tabs",
    rb"(?m)^```": "take out the lines of ```",
    rb": \[[0-9A-Fa-f:]{2,40}\]:": "put quotes around an IPv6 address",
}


def load(path: str, *, may_override_merged: bool = True) -> dict[str, Any]:
    """
    Mappings, lists, text and None. Raises UsageError.

    Parsers differ on a key that a merge (<<) brings and the mapping has too: Go's may keep the merged value, or both.
    """
    import yaml

    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError("the file is larger than 1 MiB")
        if found := re.search(_NO_BREAK_SPACE, content):
            line = content.count(b"\n", 0, found.end()) + 1
            raise ValueError(f"line {line}: there is a no-break space, as web pages have; type a plain one")
        events = yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        documents = _Builder(events, may_override_merged=may_override_merged).documents()
        if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
            raise ValueError("expected one document of 'key: value' lines")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = next((f"; {text}" for pattern, text in _HINTS.items() if re.search(pattern, content)), "")
        raise UsageError(f"{path}: line {line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise UsageError(f"{path}: the file is not text in UTF-8, or in UTF-16 with a byte order mark") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    return documents[0] if documents else {}


class _Builder:
    """
    Makes plain data of a YAML file.

    Builds from the parser's events, so that a limit stops it before the rest is read.
    """

    def __init__(self, events: Iterator[Any], *, may_override_merged: bool) -> None:
        self._events = events
        self._may_override_merged = may_override_merged
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def documents(self) -> list[Any]:
        found = [self._value(next(self._events), 0) for event in self._events if _kind(event) == "DocumentStart"]
        return [document for document in found if document is not None]

    def _value(self, event: Any, depth: int) -> Any:
        before = self._size
        kind = _kind(event)
        where = f"line {event.start_mark.line + 1}"
        if kind == "Alias" and event.anchor not in self._anchors:
            raise ValueError(f"{where}: an alias names no earlier anchor; put quotes around text that starts with *")
        self._size += self._anchors[event.anchor][1] if kind == "Alias" else 1 + len(getattr(event, "value", "")) // 100
        if depth > MOST_DEPTH or self._size > MOST_VALUES:
            raise ValueError(f"{where}: nested deeper than {MOST_DEPTH} levels, or more than {MOST_VALUES} values")
        if kind == "Alias":
            return self._anchors[event.anchor][0]
        value: Any
        if kind == "Scalar":
            value = None if event.value in _NULLS and not (event.style or event.tag) else event.value
        elif kind == "SequenceStart":
            value = [self._value(item, depth + 1) for item in self._until("SequenceEnd")]
        else:
            value = self._mapping(depth + 1, where)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _until(self, end: str) -> Iterator[Any]:
        while _kind(event := next(self._events)) != end:
            yield event

    def _mapping(self, depth: int, where: str) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._until("MappingEnd"):
            key = self._value(event, depth)
            value = self._value(next(self._events), depth)
            if not isinstance(key, str) or key in mapping:
                problem = f"{quoted(key)} is there twice" if isinstance(key, str) else "a key has to be text"
                raise ValueError(f"line {event.start_mark.line + 1}: {problem}")
            mapping[key] = value
        merged = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
        if (both := merged.keys() & mapping.keys()) and not self._may_override_merged:
            raise ValueError(f"{where}: {quoted(min(both))} is there twice, once through a merge (<<)")
        return {**merged, **mapping}


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")


def fields(value: object, known: Collection[str], where: str) -> dict[str, Any]:
    """A mapping whose keys are all known, in lower case with underscores, and without the empty ones."""
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"{where}: expected 'key: value' lines")
    found = {}
    for key, item in (value or {}).items():
        if (name := key.strip().lower().replace("-", "_")) not in known:
            raise UsageError(f"{where}: unknown key {quoted(key)}{nearest(name, known)}")
        if name in found:
            raise UsageError(f"{where}: {name} is there twice")
        found[name] = item
    return {name: item for name, item in found.items() if item is not None}


def as_text(value: object) -> str:
    """A scalar, or a list of scalars as if it had been typed with commas. Raises ValueError."""
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | None) for item in items):
        raise ValueError("expected a value or a list of values")
    return ",".join(filter(None, items))


Parsers = dict[str, Callable[[str], Any]]


def record(
    value: object, where: str, parsers: Parsers, required: tuple[str, ...] = (), nested: tuple[str, ...] = ()
) -> dict[str, Any]:
    """`fields`, each as its parser reads it. The `nested` ones are left as they are."""
    found = fields(value, (*parsers, *nested), where)
    for key in required:
        if key not in found:
            raise UsageError(f"{where}: {key} is missing")
    for key in filter(parsers.__contains__, found):
        try:
            found[key] = parsers[key](as_text(found[key]))
        except ValueError as error:
            raise UsageError(f"{where}: {key}: bad value {quoted(found[key])}: {error}") from None
    return found
