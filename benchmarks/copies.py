"""A large set of distinct chips, made from a few."""

from pathlib import Path

import numpy as np
import tifffile

POSITIVE = 'data.positive=["River","SeaLake"]'


def repeat_chips(source: Path, folder: Path, chips: int) -> list[Path]:
    """Copies of EuroSAT's files, each moved on the map and changed in one pixel, so that none is
    a duplicate of another."""
    originals, files = sorted(source.glob("*/*.tif"))[:chips], []
    for first, original in enumerate(originals):
        data = bytearray(original.read_bytes())
        with tifffile.TiffFile(original) as tiff:
            page = tiff.pages.first
            tie_point = np.frombuffer(data, "<f8", 6, page.tags["ModelTiepointTag"].valueoffset)
            pixel = np.frombuffer(data, "<u2", 1, page.dataoffsets[0])
        (folder / original.parent.name).mkdir(parents=True, exist_ok=True)
        for index in range(first, chips, len(originals)):
            tie_point[3] += 700
            pixel += 1
            files.append(folder / original.parent.name / f"{index}.tif")
            files[-1].write_bytes(data)
    return files
