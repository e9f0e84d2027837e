"""From class names to yes and no."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from sentinel_cls.errors import LabelError, did_you_mean, some
from sentinel_cls.imagery.notes import Note

_YES = {"1", "yes", "y", "true", "t", "positive", "positives", "pos", "present"}
_NO = {"0", "no", "n", "false", "f", "negative", "negatives", "neg", "absent"}
_REST = {"other", "others", "background", "none", "rest"}
_BLANK = {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "?", "-"}
_BLANK |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # a spreadsheet's errors
_NEGATION = re.compile(r"^(not|non|no|without)[ _-]?")
UNLABELLED = "unlabelled"


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Equal for spellings of one class: case, spacing, accents' encoding, a dot, 1 and 1.0."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
    return re.sub(r"^(-?\d+)([.,]0*)?(e\+0+)?$", r"\1", key)


def is_blank(name: str) -> bool:
    return class_key(name) in _BLANK


def is_yes_or_no(name: str) -> bool:
    return class_key(name) in _YES or class_key(name) in _NO


def task_name(positive: Sequence[str]) -> str:
    """What a model looks for, in words."""
    return (
        "positive" if all(class_key(name) in _YES for name in positive) else " or ".join(positive)
    )


def find_column(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    keys = {class_key(name.replace("_", " ")): name for name in names}
    return next((keys[key] for key in wanted if key in keys), None)


def is_yes(name: str) -> bool:
    return class_key(name) in _YES


def same_classes(first: Iterable[str], second: Iterable[str]) -> bool:
    """However they are spelt: a second label file may say "Yes" where the first says 1."""
    keys = [{"1" if is_yes(n) else class_key(n) for n in names} for names in (first, second)]
    return keys[0] == keys[1]


def classes_in(cells: Collection[str]) -> dict[str, list[str]]:
    """The classes in each cell of a column, such as "water;forest" or "['water', 'forest']"."""
    found = {cell: _listed(cell) for cell in cells}
    known = {class_key(name) for names in found.values() for name in names}
    words = {cell: re.split(r"\s*[/&]\s*|\s+", cell) for cell in cells}
    vocabulary = {class_key(word) for those in words.values() for word in those}
    # "salt marsh" is one class, but more combinations than words mean that each word is one.
    are_tags = len(vocabulary) < len(known) and vocabulary.isdisjoint({"no", "not", "non"})
    for cell, those in words.items():
        keys = {class_key(word) for word in those}
        if found[cell] == [cell] and (are_tags or keys <= known - _NO):
            found[cell] = those
    return found


def _listed(cell: str) -> list[str]:
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        quoted = [match[1] for match in re.findall(r"(['\"])(.*?)\1", cell)]
        names = quoted or re.split(r"[,;]|(?<=\d) +(?=\d)", cell[1:-1])
    elif re.fullmatch(r"-?\d+([.,]0*)?([eE]\+\d+)?", cell):
        return [cell]
    else:
        names = re.split(r"[;|\n]" if re.search(r"[;|\n]", cell) else r",|\+(?=.)", cell)
    return [name.strip() for name in names if name.strip()]


@dataclass(frozen=True)
class Classes:
    """Turns the cells of label files into 1 and 0."""

    positive: tuple[str, ...]  # for people
    notes: list[Note]
    _cells: list[set[str]]  # the positive ones of each label file

    def label(self, cell: str, file: int = 0) -> int:
        return int(cell in self._cells[file])


def resolve_classes(files: Sequence[Collection[str]], positive: Sequence[str] | None) -> Classes:
    """Which cells are positive, given the distinct cells of each label file. Never guesses."""
    if not any(files):
        raise LabelError("Every label is empty. Fill them in, or check data.label_column.")
    parts = [classes_in(cells) for cells in files]
    single = {name for file in parts for those in file.values() for name in those}
    spelling = {class_key(name): name for name in sorted(single.union(*files), reverse=True)}
    names = sorted({spelling[class_key(name)] for name in single})
    keys = [{class_key(cell) for cell in cells} for cells in files]
    if positive:
        wanted = _wanted(positive, spelling, names)
        # A second file may say yes and no where the first says "mine" and "forest".
        # But beside a class 2, 1 is a class of its own.
        codes = {key for found in keys if found & wanted for key in found if len(key) == 1}
        plain = set() if wanted & _NO and spelling.keys() <= _YES | _NO else _YES - codes
        chosen = [wanted | (plain if found <= _YES | _NO | wanted else set()) for found in keys]
    else:
        evident = [_evident(found) for found in keys]
        chosen = [found or set() for found in evident]
        wanted = set().union(*chosen)
        if None in evident or len(wanted - _YES) > 1:
            example = min(names or spelling.values())
            raise LabelError(
                f"It is unclear which of these classes are positive: {some(names, 20)}. "
                f'Name them in data.positive, such as data.positive=["{example}"].',
                {"data.positive": [example]},
            )
        wanted = wanted - _YES or wanted
    cells = [
        {cell for cell, those in file.items() if yes.intersection(map(class_key, [cell, *those]))}
        for file, yes in zip(parts, chosen, strict=True)
    ]
    positive = tuple(sorted(spelling[key] for key in wanted))
    mixed = sorted({c for those in cells for c in those if class_key(c) not in wanted | _YES})
    notes = [Note(f"Also positive: {some(map(repr, mixed), 5)}")] if mixed else []
    if alike := [name for name in names if _resembles(class_key(name), wanted - _YES - _NO)]:
        text = f"Negative, though it looks like {some(positive)}: {some(map(repr, alike), 5)}"
        notes.append(
            Note(f"{text}. If that is a slip, correct it or add it to data.positive", True)
        )
    return Classes(positive, notes, cells)


def _resembles(key: str, wanted: set[str]) -> bool:
    if key in wanted or re.search(r"(?<![a-z])(no[nt]?|without|un)", key):
        return False
    words = [name for name in wanted if len(name) > 3 and not re.search(r"\d", name)]
    return any(name in key for name in words) or bool(get_close_matches(key, words, 1, 0.8))


def _wanted(positive: Sequence[str], spelling: dict[str, str], names: list[str]) -> set[str]:
    if len(positive) == 1 and class_key(positive[0]) not in spelling:
        positive = positive[0].split(",")
    wanted = set()
    for name in positive:
        key = class_key(name)
        synonyms = next((words for words in (_YES, _NO) if key in words), {key})
        if not (found := synonyms & spelling.keys()):
            raise LabelError(
                f"data.positive: there is no class {name!r}.{did_you_mean(name, names)}"
                f" The labels have {some(names, 20)}. If these are no classes, set "
                "data.label_column."
            )
        # Among many classes, "n" and "f" are names of their own and no synonyms.
        wanted |= found if spelling.keys() <= _YES | _NO or key not in found else {key}
    return wanted


def _evident(keys: set[str]) -> set[str] | None:
    left = keys - _NO
    if left <= _YES:
        return left
    left -= _REST | {key for key in left if _NEGATION.sub("", key) in left - {key}}
    return left if len(left) == 1 and not (min(left).isdecimal() and len(keys) > 1) else None
