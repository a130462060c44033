"""Where a consumer's copies of files go, and which of them it has changed."""

import os
import stat
import tempfile
import threading
from pathlib import Path

from refpass import formats
from refpass.errors import ConfigError
from refpass.reference import Ref
from refpass.transfer import places, private, unpacking
from refpass.transfer.reading import StoredValue

Listing = dict[str, tuple[int, int] | None]


class Copies:
    """Gives each copy a location. Without `folder`, they are private to one task, and `remove` deletes them."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, *, of_several: bool = False) -> None:
        """With `of_several`, the copies in `folder` keep their places relative to each other."""
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self._of_several = of_several
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._taken: dict[tuple[str, Path], int] = {}
        self._trees: dict[tuple[object, int], str] = {}
        self._listings: list[tuple[Ref, Path, Listing]] = []
        self._lock = threading.Lock()
        self.is_scanned = False

    def of(self, stored: StoredValue) -> Path:
        """A verified copy of a file, a folder, or the file in which a value is stored."""
        path = self.location(name_of(stored.ref), places.of(stored.ref))
        unpacking.download(stored, path, self._folder or self._private_folder())
        if self._folder is None and "file_name" in stored.ref:
            self._listings.append((stored.ref, path, _listing(path)))
        return path

    def location(self, name: str, place: places.Place = places.NOWHERE) -> Path:
        """The files of one result share a tree. A later copy of the same place goes into another one."""
        with self._lock, unpacking.explained(self._folder or tempfile.gettempdir()):
            if self._folder is not None:
                return self._in_folder(self._folder, Path(*place.own, name) if self._of_several else Path(name))
            within = Path(*place.shared, *place.own, name)
            tree = (place.result or within, self._count(place.result, within))
            return self._private_folder() / self._trees.setdefault(tree, str(len(self._trees))) / within

    def _private_folder(self) -> Path:
        self._temporary = self._temporary or private.new_folder()
        return Path(self._temporary.name)

    def _count(self, result: str, within: Path) -> int:
        number = self._taken[result, within] = self._taken.get((result, within), 0) + 1
        return number

    def _in_folder(self, folder: Path, within: Path) -> Path:
        number = self._count("", within)
        target = folder / (str(number) if number > 1 else "") / within
        is_own = (within in other.parents or other in within.parents for _, other in self._taken)
        if os.path.lexists(target) and not any(is_own):
            raise ConfigError(f"{target} exists already, and is not overwritten. Remove it, or choose another folder.")
        return target

    def folder_for_a_scan(self) -> Path:
        """A lazy table reads its files for as long as it, or anything made from it, is in use."""
        self.is_scanned = True
        folder = self.location("table")
        with unpacking.explained(folder):
            folder.mkdir(parents=True)
        return folder

    def changed(self) -> list[Ref]:
        """A copy that is gone as a whole was tidied away or moved, which is no change that anyone is to see."""
        return [ref for ref, path, listing in self._listings if path.exists() and _listing(path) != listing]

    def remove(self) -> None:
        self._listings.clear()
        if self._temporary:
            self._temporary.cleanup()
            self._temporary = None

    @property
    def is_used(self) -> bool:
        return self._temporary is not None


def name_of(ref: Ref) -> str:
    """That of the producer's file, or else of the stored one."""
    if "file_name" in ref:
        return places.safe_name(ref["file_name"], is_nested=False)
    stored = ref.get("path", "").rpartition("/")[2]
    return stored if stored.strip(".") else "value" + formats.extension(ref["format"])


def _listing(path: Path) -> Listing:
    """Each folder, and the size and time of each file, without what merely reading them leaves behind."""
    names = [str(path), f"{path}-wal"]
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name != "__pycache__"]
        names += [f"{folder}/{name}" for name in (*folders, *files)]
    listing = Listing()
    for name in filter(os.path.lexists, names):
        status = os.lstat(name)
        is_left_by_a_reader = name.endswith("-shm") or (name.endswith("-wal") and not status.st_size)  # of SQLite
        if not is_left_by_a_reader:
            listing[name] = None if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
    return listing
