"""From class names to yes and no."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from sentinel_cls.config.sections import DataConfig
from sentinel_cls.errors import LabelError, did_you_mean, some

_YES = {"1", "yes", "y", "true", "t", "positive", "positives", "pos", "present"}
_NO = {"0", "no", "n", "false", "f", "negative", "negatives", "neg", "absent"}
_REST = {"other", "others", "background", "none", "rest"}
_BLANK = {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "?", "-"}
_LABEL_COLUMNS = ("label", "labels", "class", "class name", "classname", "target", "answer", "y")
UNLABELLED = "unlabelled"


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Equal for spellings of one class: case, spacing, accents' encoding, 1 and 1.0."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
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


def label_column(
    names: Sequence[str], candidates: Sequence[str], data: DataConfig, file: object
) -> str | None:
    """The column with the classes, among those not known to hold something else."""
    if data.label_column:
        if found := find_column(names, [class_key(data.label_column.replace("_", " "))]):
            return found
        if data.label_column.isdecimal() and 0 < int(data.label_column) <= len(names):
            return names[int(data.label_column) - 1]
        # A review file names its column "label", whatever the first file calls its own.
        if len(data.labels or ()) > 1 and "label" in names:
            return "label"
        raise LabelError(
            f"data.label_column: {file} has no column {data.label_column!r}."
            f"{did_you_mean(data.label_column, names)} Its columns are {some(names, 20)}."
        )
    if find_column(candidates, ["x"]) and find_column(candidates, ["y"]):  # coordinates
        candidates = [name for name in candidates if class_key(name) not in ("x", "y")]
    if found := find_column(candidates, _LABEL_COLUMNS):
        return found
    if len(candidates) > 1:
        raise LabelError(
            f"{file}: it is unclear which column holds the labels. "
            f"Set data.label_column to one of {some(candidates, 20)}."
        )
    return candidates[0] if candidates else None


@dataclass(frozen=True)
class Classes:
    """Turns class names into 1 and 0."""

    positive: tuple[str, ...]  # for people
    _keys: list[set[str]]  # the positive ones of each label file

    def label(self, name: str, file: int = 0) -> int:
        return int(class_key(name) in self._keys[file])


def resolve_classes(files: Sequence[Collection[str]], positive: Sequence[str] | None) -> Classes:
    """Which names are positive, given the names in each label file. Never guesses."""
    spelling = {class_key(name): name for names in files for name in sorted(names, reverse=True)}
    keys = [{class_key(name) for name in names} for names in files]
    if positive:
        wanted = _wanted(positive, spelling)
        # A second file may say yes and no where the first says "mine" and "forest".
        plain = set() if wanted & (_YES | _NO) else _YES
        chosen = [wanted | (plain if found <= _YES | _NO | wanted else set()) for found in keys]
    else:
        evident = [_evident(found) for found in keys]
        chosen = [found or set() for found in evident]
        wanted = set().union(*chosen)
        if None in evident or len(wanted - _YES) > 1:
            example = min(spelling.values())
            raise LabelError(
                f"It is unclear which of these classes are positive: "
                f"{some(sorted(spelling.values()), 20)}. "
                f'Name them in data.positive, such as data.positive=["{example}"].',
                {"data.positive": [example]},
            )
        wanted = wanted - _YES or wanted
    return Classes(tuple(sorted(spelling[key] for key in wanted)), chosen)


def _wanted(positive: Sequence[str], spelling: dict[str, str]) -> set[str]:
    if len(positive) == 1 and class_key(positive[0]) not in spelling:
        positive = positive[0].split(",")
    wanted = set()
    for name in positive:
        key = class_key(name)
        synonyms = next((words for words in (_YES, _NO) if key in words), {key})
        if not (found := synonyms & spelling.keys()):
            raise LabelError(
                f"data.positive: there is no class {name!r}.{did_you_mean(name, spelling.values())}"
                f" The classes are {some(sorted(spelling.values()), 20)}."
            )
        # Among many classes, "n" and "f" are names of their own and no synonyms.
        wanted |= found if spelling.keys() <= _YES | _NO or key not in found else {key}
    return wanted


def _evident(keys: set[str]) -> set[str] | None:
    left = keys - _NO
    if left <= _YES:
        return left
    left -= _REST | {key for key in left if re.sub(r"^(not|non|no)[ _-]?", "", key) in left - {key}}
    return left if len(left) == 1 and not (min(left).isdecimal() and len(keys) > 1) else None
