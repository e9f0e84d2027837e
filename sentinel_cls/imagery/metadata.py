"""What the files beside an image say about it: ESA's product XML and STAC items."""

import json
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from sentinel_cls.bands import ESA, OTHER, band_name
from sentinel_cls.errors import ImageryError
from sentinel_cls.imagery import radiometry
from sentinel_cls.imagery.radiometry import Radiometry

PRODUCT_XMLS = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
# A folder with more JSON files than this has one for each chip, found by the chip's name.
MAX_SHARED_ITEMS = 8


def parse_product_xml(text: bytes) -> dict[str, Radiometry]:
    """Each band's scale and offset."""
    try:
        elements = list(ElementTree.fromstring(text).iter())
        fields = {element.tag: element.text or "" for element in elements}
        scale = fields.get("BOA_QUANTIFICATION_VALUE") or fields.get("QUANTIFICATION_VALUE")
        baseline = float(fields.get("PROCESSING_BASELINE", 0))
        offsets = dict.fromkeys(ESA, radiometry.from_baseline(baseline, radiometry.XML).offset)
        for element in elements:
            if element.tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET"):
                offsets[ESA[int(element.attrib["band_id"])]] = float(element.text or "")
        return {
            band: Radiometry(float(scale or radiometry.DN_SCALE), offset, radiometry.XML)
            for band, offset in offsets.items()
        }
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ImageryError(f"its product XML is damaged ({error}). Download it again.") from error


def product_xml_near(folder: Path) -> dict[str, Radiometry]:
    """From the XML in `folder`, or in the .SAFE product that holds it."""
    for place in _xml_places(folder):
        if os.path.exists(place):  # noqa: PTH110  asked for every chip, and five times as fast
            return parse_product_xml(Path(place).read_bytes())
    return {}


@lru_cache(maxsize=256)
def _xml_places(folder: Path) -> list[str]:
    folders = [folder, *(parent for parent in folder.parents if parent.suffix.upper() == ".SAFE")]
    return [str(place / name) for place in folders for name in PRODUCT_XMLS]


@dataclass(frozen=True)
class Asset:
    """One local file of a STAC item."""

    path: Path
    names: tuple[str, ...]  # of its layers
    declared: tuple[Radiometry | None, ...]  # likewise


def stac_assets(item_path: Path) -> list[Asset] | None:
    """The item's assets that lie beside it. None if the file is no STAC item."""
    return _assets(item_path, item_path.stat().st_ctime_ns, item_path.parent.stat().st_mtime_ns)


@lru_cache(maxsize=2 * MAX_SHARED_ITEMS)
def _assets(item_path: Path, changed: int, folder_changed: int) -> list[Asset] | None:
    try:
        item = json.loads(item_path.read_bytes())
    except ValueError:
        return None
    if not (isinstance(item, dict) and "assets" in item and item.get("type") == "Feature"):
        return None
    assets: dict[Path, Asset] = {}
    for key, asset in item["assets"].items():
        href = unquote(asset.get("href", "").split("?")[0])
        places = [item_path.parent / href, item_path.parent / href.rpartition("/")[2]]
        places += [item_path.parent / (key + Path(href).suffix)]  # as download tools name them
        if path := next((place for place in places if place.is_file()), None):
            assets.setdefault(path, _asset(path, key, asset, item.get("properties", {})))
    return list(assets.values())


def _asset(path: Path, key: str, asset: dict[str, Any], properties: dict[str, Any]) -> Asset:
    layers = asset.get("eo:bands") or asset.get("bands") or [{}]
    names = tuple(band_name(layer.get("name") or layer.get("common_name")) for layer in layers)
    if len(names) == 1 and band_name(key) != OTHER:
        names = (band_name(key),)
    scalings = asset.get("raster:bands") or asset.get("bands") or [{}]
    scalings = scalings if len(scalings) == len(names) else scalings[:1] * len(names)
    return Asset(path, names, tuple(_declared(asset | scaling, properties) for scaling in scalings))


def _declared(fields: dict[str, Any], properties: dict[str, Any]) -> Radiometry | None:
    gain = fields.get("scale", fields.get("raster:scale"))
    bias = fields.get("offset", fields.get("raster:offset"))
    # Earth Search advertises the offset even where it has taken it out of the pixels.
    if properties.get("earthsearch:boa_offset_applied"):
        return radiometry.from_gain(gain or 1e-4, 0.0, radiometry.STAC)
    if gain and bias is not None:
        return radiometry.from_gain(gain, bias, radiometry.STAC)
    baseline = str(properties.get("s2:processing_baseline", properties.get("processing:version")))
    if re.fullmatch(r"0\d\.\d\d|\d\.\d+", baseline):  # and not some software's version
        return radiometry.from_baseline(float(baseline), radiometry.STAC)
    return radiometry.from_gain(gain, 0.0, radiometry.STAC) if gain else None


def stac_assets_beside(file: Path) -> dict[Path, Asset]:
    """The assets of the STAC items in a file's folder that may describe it."""
    folder = file.parent
    names = _json_names(str(folder), folder.stat().st_mtime_ns)
    if len(names) > MAX_SHARED_ITEMS:
        names = names & {f"{file.stem}.json"}
    items = [stac_assets(folder / name) for name in sorted(names)]
    return {asset.path: asset for assets in items for asset in assets or []}


@lru_cache(maxsize=256)
def _json_names(folder: str, changed: int) -> frozenset[str]:
    return frozenset(path.name for path in Path(folder).glob("*.json"))
