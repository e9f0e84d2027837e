"""Which image a name means: a cell of a table, a line of a list, or a mask's file name."""

import re
import unicodedata
from pathlib import Path

from sentinel_cls.imagery.finding import ANY_BAND, IMAGE_SUFFIXES

# What a file is, as against which one it is.
_ROLES = re.compile(
    r"masks?|msk|labels?|lbl|gt|ground|truth|seg|segmentation|annotations?|targets?"
    r"|images?|imgs?|imagery|scenes?|chips?|band|s2|sat"
)


class ImageIndex:
    """Finds an image by its path, its name or its stem."""

    def __init__(self, images: list[Path]) -> None:
        self._by_name: dict[str, list[Path]] = {}
        for image in images:
            stem = image.stem.replace(ANY_BAND, "").strip("_-. ")
            for name in {_fold(image.name), _fold(stem), _number(stem)} - {""}:
                self._by_name.setdefault(name, []).append(image)
        self._by_folder: dict[tuple[str, ...], dict[str, list[Path]]] = {}

    def find(self, cell: str) -> list[Path]:
        *folders, name = cell.replace("\\", "/").rstrip("/").split("/")
        tail: tuple[str, ...] = (_fold(name),)
        stem = name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
        # A list may have been made for previews, and a spreadsheet drops leading zeros.
        spellings = tail[0], _fold(stem), _number(stem)
        found = next(filter(None, map(self._by_name.get, spellings)), [])
        # Folders only tell namesakes apart: the table may come from another machine.
        for folder in reversed(folders):
            if len(found) < 2 or folder in ("", ".", ".."):
                break
            found = self._folders_above(tail, found).get(_fold(folder), [])
            tail = (_fold(folder), *tail)
        if len(found) > 1:
            found = [path for path in found if name in (path.name, path.stem)] or found
        return found

    def _folders_above(self, tail: tuple[str, ...], paths: list[Path]) -> dict[str, list[Path]]:
        """The paths that end in `tail`, by the folder before it. Every chip may be a B04.tif."""
        if tail not in self._by_folder:
            groups = self._by_folder.setdefault(tail, {})
            for path in paths:
                groups.setdefault(_fold(path.parts[-len(tail) - 1 :][0]), []).append(path)
        return self._by_folder[tail]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _number(name: str) -> str:
    match = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return f"/{match[1]}" if match else ""  # no file is called so


def pair_by_name(images: list[Path], masks: list[Path]) -> dict[Path, Path]:
    """Such as images/img_7.tif and masks/7_mask.png. Folders tell namesakes apart."""
    pairs: dict[Path, Path] = {}
    for depth in range(4):
        taken = {*pairs, *pairs.values()}
        one, other = (
            _by_name([p for p in side if p not in taken], depth) for side in (images, masks)
        )
        pairs |= {
            paths[0]: other[key][0]
            for key, paths in one.items()
            if len(paths) == len(other.get(key, ())) == 1
        }
    return pairs


def _by_name(paths: list[Path], depth: int) -> dict[tuple[str, ...], list[Path]]:
    found: dict[tuple[str, ...], list[Path]] = {}
    for path in paths:
        text = "/".join((*path.parts[-depth - 1 : -1], path.stem)).casefold()
        words = re.findall(r"s2(?![^\W_])|[^\W\d_]+|\d+", text)
        found.setdefault(tuple(w for w in words if not _ROLES.fullmatch(w)), []).append(path)
    return found
