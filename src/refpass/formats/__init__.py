"""The file formats: the registry that finds them by name or by suffix."""

from importlib import import_module
from typing import TYPE_CHECKING

from refpass.errors import ConfigError, brief
from refpass.reference import unknown
from refpass.values import kinds

if TYPE_CHECKING:
    from refpass.formats.protocol import Format

PARQUET, JSON, JSON_LINES, BYTES = "parquet", "json", "jsonl", "bytes"
# refpass ends its own names in the first suffix. These are known without loading a format, so a DAG parses quickly.
_SUFFIXES = {PARQUET: (".parquet",), JSON: (".json",), JSON_LINES: (".jsonl", ".ndjson"), BYTES: (".bin",)}
_LOADED: "dict[str, Format]" = {}


def register(format: "Format", *suffixes: str) -> None:
    _SUFFIXES[format.name], _LOADED[format.name] = suffixes, format


def names() -> list[str]:
    return list(_SUFFIXES)


def named(name: str) -> "Format":
    if name not in _SUFFIXES:
        raise unknown(f"the value has the format {brief(name)}")
    if name not in _LOADED:
        module = import_module(f"{__name__}.{JSON if name == JSON_LINES else name}")
        _LOADED[name] = next(format for format in module.FORMATS if format.name == name)
    return _LOADED[name]


def extension(name: str) -> str:
    return _SUFFIXES[name][0]


def by_suffix() -> dict[str, str]:
    """The formats that a user can choose. Bytes are stored as they are, under any suffix."""
    return {suffix: name for name, suffixes in _SUFFIXES.items() if name != BYTES for suffix in suffixes}


def chosen_by_user(name: str | None, suffix: str) -> str | None:
    """The format that the user chose, by its name or by the suffix of a fixed file path."""
    choices = by_suffix()
    if name is not None and name not in choices.values():
        raise ConfigError(
            f"format must be one of {', '.join(map(repr, dict.fromkeys(choices.values())))}, not {brief(name)}."
        )
    if name and suffix and choices.get(suffix) != name:
        raise ConfigError(f"format={name!r} conflicts with the suffix {suffix!r}. Remove one, or make them agree.")
    return name or choices.get(suffix)


def choose(stored_type: str, name: str | None, suffix: str, *, streamed: bool = False) -> "Format":
    chosen = chosen_by_user(name, suffix)
    if stored_type == "bytes" and not name:
        return named(BYTES)
    if suffix and not chosen:
        raise ConfigError(
            f"refpass does not write {suffix!r} files. Use {', '.join(by_suffix())}, end a prefix with '/', "
            "or return the file's content as bytes."
        )
    if chosen:
        return named(chosen)
    if kinds.is_table_name(stored_type):
        return named(PARQUET)
    return named(JSON_LINES if streamed else JSON)
