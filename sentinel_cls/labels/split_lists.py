"""Splits that are given beside the labels: as train.txt and the like, or as folders."""

from pathlib import Path

from sentinel_cls.errors import counted, some
from sentinel_cls.labels.file_names import ImageIndex
from sentinel_cls.labels.samples import Labelled, Skip, split_folder, split_in_name
from sentinel_cls.labels.table_text import read_sheets
from sentinel_cls.runtime.files import read_text


def split_by_folders(labelled: Labelled, root: Path) -> None:
    """Unless the labels hold some out. A review's are all "train", which decides nothing."""
    if {sample.split for sample in labelled.samples} <= {"", "train"}:
        depth = len(root.parts)
        labelled.samples = [
            sample._replace(split=sample.split or split_folder(sample.path.parts[depth:-1]))
            for sample in labelled.samples
        ]


def split_by_lists(labelled: Labelled, lists: list[Path], images: list[Path]) -> None:
    """Each list names the images of the split that it is called after."""
    files, splits = ImageIndex(images), dict[Path, set[str]]()
    for path in lists:
        unknown, lines = [], _lines(path)
        if not lines:
            labelled.note(f"{path.name} is empty, so it gives no split", warning=True)
        for number, names in enumerate(lines):
            found = next(filter(None, map(files.find, names)), [])
            if len(found) == 1:
                splits.setdefault(found[0], set()).add(split_in_name(path.stem))
            elif number or "." in names[0]:  # or else it is a header
                unknown.append(names[0])
        if unknown:
            text = f"{path.name}: {counted(len(unknown), 'line')} with no image of its own"
            labelled.note(f"{text}: {some(unknown, 3)}", warning=True)
    # Lists often leave the validation chips in the training set too, but never the test chips.
    twice = {image for image, those in splits.items() if len(those) > 1 and "test" in those}
    labelled.skips += [
        Skip(str(i), "it is listed for the test and more", True) for i in sorted(twice)
    ]
    if not any(sample.path in splits for sample in labelled.samples):
        return
    labelled.samples = [
        sample._replace(split=max(splits.get(sample.path, [sample.split])))
        for sample in labelled.samples
        if sample.path not in twice
    ]
    rest = len({sample.path for sample in labelled.samples if not sample.split})
    unlisted = f". In none of them: {counted(rest, 'image')}" if rest else ""
    labelled.note(f"Splits are as listed in {some(path.name for path in lists)}{unlisted}")


def _lines(path: Path) -> list[list[str]]:
    """What may be the name in each line: all of it, or its first word."""
    if path.suffix.lower() != ".txt":
        return [row.cells for row in read_sheets(path)[0].rows]
    lines = filter(None, (line.strip(' \t"\ufeff') for line in read_text(path).splitlines()))
    return [[line, line.replace(",", " ").split(" ")[0].split("\t")[0]] for line in lines]
