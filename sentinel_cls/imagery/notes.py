"""What the reader assumed or doubted. A note names no file, so that equal ones can be counted."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sentinel_cls import console
from sentinel_cls.errors import counted, some


class Note(NamedTuple):
    text: str
    warning: bool = False

    def tell(self) -> None:
        (console.warn if self.warning else console.say)(self.text)


def tally(files: Iterable[tuple[str, Iterable[Note]]]) -> list[Note]:
    """One note for each distinct note of many files. Warnings name the files that drew them."""
    names: dict[Note, dict[str, None]] = {}
    for name, notes in files:
        for note in notes:
            names.setdefault(note, {})[name] = None
    return [
        Note(
            f"{note.text} ({some(those, 3) if note.warning else counted(len(those), 'image')})",
            note.warning,
        )
        for note, those in names.items()
    ]


@dataclass
class Teller:
    """Tells each note once, for a stream of files whose end is not known."""

    told: set[Note] = field(default_factory=set)

    def tell(self, name: object, notes: Iterable[Note]) -> None:
        for note in notes:
            if note not in self.told:
                self.told.add(note)
                Note(f"{name}: {note.text}", note.warning).tell()
