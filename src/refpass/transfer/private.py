"""The folders that hold this process's private copies. A name in one of them means nothing to any other task."""

import os
import tempfile
from pathlib import PurePath
from typing import Any

from refpass.errors import LossyValue, brief
from refpass.values import models, walk

_folders: list[str] = []


def new_folder() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory(prefix="refpass-", dir=os.path.realpath(tempfile.gettempdir()))
    _folders.append(folder.name + "/")
    return folder


def as_it_was_sent(path: str) -> str:
    """The place of a copy without the private folder, so that it does not grow from task to task."""
    inside = next((path.removeprefix(folder) for folder in _folders if path.startswith(folder)), None)
    return path if inside is None else "/" + inside.partition("/")[2]


def refuse_names(value: Any) -> Any:
    """Returns the value."""
    if not _folders:
        return value
    starts = (*_folders, *(f"file://{folder}" for folder in _folders))
    for level in walk.levels(value, strict=False, opener=_opener):
        keys = [key for each in level.only(dict) for key in each]
        names = (str(each) for each in (*level.items, *keys) if isinstance(each, str | PurePath))
        if name := next((name for name in names if name.startswith(starts)), None):
            raise LossyValue(
                f"it holds the name {brief(name, 200)}, which is in this task's private copy and is removed when the "
                "task ends. To pass the contents, return the Path from a task with refpass.output. To pass only the "
                "file's name, return path.name."
            )
    return value


def _opener(cls: type) -> Any:
    return models.held_values if models.is_model(cls) else iter if cls in (set, frozenset) else None
