"""Folds many similar paths into one pattern, such as /data/train/n*/n*_*.JPEG."""

from __future__ import annotations

import functools
import re

_MOST_NUMBERED, _MOST_NAMED = 4, 12  # names in one folder that are still told apart
_MOST_NODES = 2000
_NUMBER = re.compile(r"(?<![A-Za-z0-9])[0-9a-f]{8,}(?![A-Za-z0-9])|[0-9*]+")
_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z][A-Za-z0-9]{0,11}$")


def _widenings(name: str) -> tuple[str, str]:
    """The name without its numbers, and then with nothing but its extension."""
    found = _EXTENSION.search(name)
    extension = found[0] if found else ""
    return _NUMBER.sub("*", name.removesuffix(extension)) + extension, "*" + extension


class _Folder(dict[str, "_Folder"]):
    """The names that are known in one folder, each with what is known beneath it."""

    __slots__ = ()


class PathPatterns:
    """The paths seen so far. Once a folder has too many names of a kind, one pattern stands for them all.

    A pattern that is given as a path stays one, so the patterns of several nodes can be joined.
    """

    def __init__(self) -> None:
        self._root, self._nodes = _Folder(), 0

    def fold(self, path: str) -> str:
        if self._nodes > _MOST_NODES:
            self._root, self._nodes = _Folder(), 0
        folder, names = self._root, []
        for name in path.split("/"):
            name = name if name in folder else self._enter(folder, name)
            folder = folder[name]
            names.append(name)
        return "/".join(names)

    def is_folder(self, path: str) -> bool:
        """Whether any path beneath it has been seen."""
        names = self.fold(path).split("/")
        return bool(functools.reduce(_Folder.__getitem__, names, self._root))

    def _enter(self, folder: _Folder, name: str) -> str:
        widenings = _widenings(name)
        if known := [each for each in widenings if each in folder and "*" in each]:
            return known[-1]
        siblings = {each: _widenings(each) for each in folder}
        for level, most in enumerate((_MOST_NUMBERED, _MOST_NAMED)):
            alike = [each for each in folder if siblings[each][level] == widenings[level]]
            if alike and (len(alike) >= most or name == widenings[level]):
                name = widenings[level]
                for each in alike:
                    del folder[each]
        folder[name] = _Folder()
        self._nodes += 1
        return name
