"""Which files make up one image: a stack, a file per band, a SAFE product, a zip or a STAC item."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath

from sentinel_cls.bands import OTHER, SCL, band_name, find_band, spectral
from sentinel_cls.errors import ImageryError, some
from sentinel_cls.imagery import metadata
from sentinel_cls.imagery.metadata import Asset
from sentinel_cls.imagery.radiometry import Radiometry
from sentinel_cls.runtime.files import OUTPUT_MARKER

IMAGE_SUFFIXES = (".tif", ".tiff", ".gtiff", ".jp2", ".j2k", ".jpx", ".jpg", ".jpeg", ".png")
SIDECARS = (".xml", ".json", ".tfw", ".jgw", ".pgw", ".j2w", ".msk")
_NEVER_IMAGES = (*SIDECARS, ".ovr", ".bak", ".orig", ".part", ".tmp", "~")
_IMAGE_STARTS = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+", b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51")
# Stands for the band in the path of an image whose band files share a folder with other images.
ANY_BAND = "{band}"
_RESOLUTION = re.compile(r"[_-]?(?<![0-9a-z])r?([126]0)m(?![a-z])", re.IGNORECASE)
_COMPANION = re.compile(
    r"(?<![a-z])(msk|mask|qa\d*|tci|pvi|aot|wvp|cld|snw|ndvi|thumb\w*|preview|visual|true.color)"
    r"(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Member:
    """One file of an image."""

    location: str  # what the decoder opens
    path: PurePath  # what the user calls it; names in it are evidence
    band: str | None = None  # set where the file is one band of several
    asset: Asset | None = None


@dataclass(frozen=True)
class Product:
    """The files of one image, and each band's scaling from its product XML."""

    members: list[Member]
    xml: dict[str, Radiometry] = field(default_factory=dict)


def locate(path: Path) -> Product:
    path = path.absolute()
    if path.is_file():
        if path.suffix.lower() == ".zip":
            return _zipped(path)
        if path.name in (*metadata.PRODUCT_XMLS, "manifest.safe"):
            return locate(path.parent)
        if path.suffix.lower() == ".json":
            return _stac_item(path)
        member = Member(str(path), path, None, metadata.stac_assets_beside(path).get(path))
        return Product([member], metadata.product_xml_near(path.parent))
    if ANY_BAND in path.name:
        names = _patterns_in(path.parent, path.parent.stat().st_mtime_ns).get(path.name, [])
        return _band_files(path.parent, [path.parent / name for name in names])
    if not path.is_dir():
        raise ImageryError("there is no such file or folder. Check the path.")
    return _band_files(path, [Path(folder, name) for folder, names in walk(path) for name in names])


def _band_files(folder: Path, files: list[Path]) -> Product:
    files = [f for f in files if holds_image(f.parent, f.name) and f.suffix.lower() != ".zip"]
    assets = metadata.stac_assets_beside(files[0]) if files else {}
    members = []
    for file in files:
        asset = assets.get(file)
        named = asset.names[0] if asset and len(asset.names) == 1 else OTHER
        band = named if named != OTHER else band_name(file.stem)
        members.append(Member(str(file), file, band, asset))
    return Product(_finest(members), metadata.product_xml_near(folder))


def _zipped(path: Path) -> Product:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if "__MACOSX" not in name]
            xmls = [name for name in names if name.endswith(metadata.PRODUCT_XMLS)]
            xml = metadata.parse_product_xml(archive.read(xmls[0])) if xmls else {}
    except zipfile.BadZipFile as error:
        raise ImageryError("the zip is cut off or damaged. Download it again.") from error
    members = [
        Member(f"/vsizip/{{{path}}}/{name}", path / name, band_name(PurePosixPath(name).stem))
        for name in names
        if _is_image(name)
    ]
    return Product(_finest(members), xml)


def _stac_item(path: Path) -> Product:
    assets = [asset for asset in metadata.stac_assets(path) or [] if spectral(asset.names)]
    if not assets:
        raise ImageryError(
            "it is no STAC item with band files beside it. Download the assets into its folder."
        )
    singles = [asset for asset in metadata.stac_assets(path) or [] if len(asset.names) == 1]
    if spectral(asset.names[0] for asset in singles):
        return Product(_finest([Member(str(a.path), a.path, a.names[0], a) for a in singles]))
    stack = max(assets, key=lambda asset: len(asset.names))
    return Product([Member(str(stack.path), stack.path, None, stack)])


def _finest(members: list[Member]) -> list[Member]:
    """One file for each band. A SAFE product holds most bands at several resolutions."""
    by_band: dict[str | None, list[Member]] = {}
    for member in members:
        if member.band != OTHER and "QI_DATA" not in member.path.parts:
            by_band.setdefault(member.band, []).append(member)
    if not spectral(map(str, by_band)):
        raise ImageryError(
            "it holds no file that is named after a band, such as B04.tif. "
            "Name one image file, or a folder with one file per band."
        )
    chosen = []
    for band, files in by_band.items():
        best = min(map(_resolution, files))
        first, *rivals = (file for file in files if _resolution(file) == best)
        if rivals:
            raise ImageryError(
                f"it holds {band} more than once ({some(f.path.name for f in (first, *rivals))}). "
                "Keep each scene in a folder of its own."
            )
        chosen.append(first)
    return chosen


def _resolution(member: Member) -> int:
    match = _RESOLUTION.search("/".join(member.path.parts[-2:]))
    return int(match[1]) if match else 0


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.rpartition("/")[2].startswith(".")


def holds_image(folder: str | Path, name: str) -> bool:
    """By its suffix, or else by its first bytes: downloads often have an odd suffix or none."""
    if name.lower().endswith((*IMAGE_SUFFIXES, ".zip")):
        return True
    if name.lower().endswith(_NEVER_IMAGES) or not Path(folder, name).is_file():
        return False
    with suppress(OSError), Path(folder, name).open("rb") as file:
        return file.read(6).startswith(_IMAGE_STARTS)
    return False


def by_pattern(names: Iterable[str]) -> dict[str, list[str]]:
    """The band files among `names`, under the name of the image that they make up."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if pattern := _pattern(name):
            groups.setdefault(pattern, []).append(name)
    return groups


@lru_cache(maxsize=8)
def _patterns_in(folder: Path, changed: int) -> dict[str, list[str]]:
    return by_pattern(sorted(file.name for file in folder.iterdir()))


def _pattern(name: str) -> str | None:
    """A band file's name without its band and resolution: equal for the files of one image."""
    found = find_band(name) if _is_image(name) else None
    if not found:
        return None
    start, end = found[1]
    return _RESOLUTION.sub("", name[:start] + ANY_BAND + name[end:])


def walk(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` with its files, sorted. Follows links; skips our own output."""

    def refuse(error: OSError) -> None:
        raise ImageryError(f"Cannot list {error.filename}: {error.strerror}.") from error

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX"))
            and not Path(folder, name, OUTPUT_MARKER).exists()
            and not here.is_relative_to(Path(folder, name).resolve())  # a link that loops
        )
        yield folder, sorted(name for name in names if not name.startswith("."))


def find_images(root: Path) -> list[Path]:
    """Every image under `root`, as `Scene` takes them. `root` may be one itself."""
    if not root.is_dir():
        return [root]
    images: list[Path] = []
    product: Path | None = None
    for name, files in walk(root):
        folder = Path(name)
        if product and folder.is_relative_to(product):
            continue
        found = list(_images_among(folder, files))
        if found == [folder]:
            product = folder
        images += found
    if not images:
        raise ImageryError(f"{root} holds no TIFF, JPEG 2000, JPEG or PNG image. Check the path.")
    return images


def _images_among(folder: Path, names: list[str]) -> Iterable[Path]:
    if any((folder / part).is_dir() for part in ("GRANULE", "R10m", "R20m", "R60m")):
        return [folder]
    items = [name for name in names if name.endswith(".json")]
    names = [name for name in names if holds_image(folder, name)]
    products = {
        p: files for p, files in by_pattern(names).items() if _are_band_files(folder, files)
    }
    taken = {name for files in products.values() for name in files}
    for item in items if len(items) <= metadata.MAX_SHARED_ITEMS else ():
        assets = metadata.stac_assets(folder / item) or []
        files = [a.path.name for a in assets if len(a.names) == 1 and spectral(a.names)]
        if len(files) > 1 and taken.isdisjoint(files):  # only the item knows their bands
            products[item] = files
            taken |= {asset.path.name for asset in assets}
    rest = [name for name in names if name not in taken]
    if products:
        rest = [name for name in rest if not _COMPANION.search(name) and band_name(name) != SCL]
    if len(products) == 1 and not rest:
        return [folder]
    return [folder / name for name in sorted([*products, *rest])]


def _are_band_files(folder: Path, names: list[str]) -> bool:
    """Chips may be called B2.tif or red.png too, but then they have several layers."""
    from sentinel_cls.imagery.decoders import open_raster

    bands = spectral(map(band_name, names))
    if len(bands) < 2:
        return False
    if "B8A" in bands:
        return True
    try:
        raster = open_raster(str(folder / names[0]))
    except Exception:  # said in full when the image is read
        return True
    raster.close()
    return len(raster.header.names) == 1
