"""NetCDF and HDF5 files, through GDAL: which of their variables are the image."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from sentinel_cls.bands import OTHER, band_names, repeated, spectral
from sentinel_cls.errors import ImageryError, some
from sentinel_cls.imagery.rasters import Raster, check_size, from_array, layer_names

SUFFIXES = (".nc", ".nc4", ".h5", ".hdf5", ".he5")
PREFIXES = ('NETCDF:"', 'HDF5:"')
_IMAGE_WORDS = re.compile(r"im(g|age|agery)s?|s2\w*|sen(tinel)?.?2\w*|data|bands|x|refl\w*", re.I)
_TIME_UNITS = re.compile(r"(days|hours|minutes|seconds) since (\d{4}-\d\d-\d\d(?:[ T][\d:]{8})?)")
_ONE_DATE = (
    "Save one date to a file of its own, as with xarray's "
    'open_dataset(path).isel({0}=0).to_netcdf("one_date.nc").'
)


def is_container(start: bytes) -> bool:
    return start.startswith((b"CDF", b"\x89HDF"))


def choose(path: Path) -> list[tuple[str, str | None]]:
    """What to open, with its band: a variable for each band, or one that holds the whole stack."""
    from sentinel_cls.imagery.gdal import open_dataset

    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    is_netcdf = classic or path.suffix.lower().startswith(".nc")
    prefix = f'{PREFIXES[not is_netcdf]}{path}"'
    with open_dataset(str(path), "netCDF" if is_netcdf else "HDF5") as dataset:
        listed = dataset.tags(ns="SUBDATASETS")
        only = dataset.tags(1).get("NETCDF_VARNAME", "") if dataset.count else ""
    if not listed:  # GDAL opens a lone variable at once
        band = band_names((only,))[0]
        return [(prefix, None if band == OTHER else band)]
    # Each is a pair, such as 'NETCDF:"a.nc":B04' and '[1x64x64] B04 (16-bit integer)'.
    shapes = {
        text.rpartition('":')[2]: listed[key.replace("_NAME", "_DESC")].partition("]")[0].count("x")
        for key, text in listed.items()
        if key.endswith("_NAME")
    }
    short = {variable: variable.rpartition("/")[2] for variable in shapes}
    bands = band_names(tuple(short.values()))
    if twice := repeated(bands):
        raise ImageryError(f"it holds {some(twice)} more than once. Save one date per file.")
    if spectral(bands):
        return [(f"{prefix}:{v}", b) for v, b in zip(shapes, bands, strict=True) if b != OTHER]
    stacks = [variable for variable, more_axes in shapes.items() if more_axes >= 2]
    stacks = [variable for variable in stacks if _IMAGE_WORDS.fullmatch(short[variable])] or stacks
    if len(stacks) != 1:
        raise ImageryError(
            f"it is unclear which of its variables ({some(short.values())}) is the image. Name "
            "each band's variable after it, such as B04, or save the one stack alone."
        )
    return [(f"{prefix}:{stacks[0]}", None)]


def open_variable(location: str) -> Raster:
    import rasterio

    from sentinel_cls.imagery.gdal import Windowed, open_dataset

    is_netcdf, is_lone = location.startswith(PREFIXES[0]), location.endswith('"')
    driver = "netCDF" if is_netcdf else "HDF5" if is_lone else "HDF5Image"
    location = location.partition('"')[2][:-1] if is_lone else location
    with open_dataset(location, driver) as dataset:
        tags = dataset.tags()
        dates = _dates(tags)
        placed = not dataset.transform.is_identity
    if placed:
        raster: Raster = Windowed(location, driver)
    else:  # a plain array, which GDAL would turn upside down, and whose bands may come last
        with rasterio.Env(GDAL_NETCDF_BOTTOMUP="NO"), open_dataset(location, driver) as dataset:
            check_size(
                1,
                *dataset.shape,
                np.dtype(dataset.dtypes[0]),
                [(dataset.count * dataset.height, dataset.width)],
            )
            raster = from_array(dataset.read(), dataset.nodata)
            layers = range(len(raster.header.names))
            raster.header = replace(
                raster.header,
                gains=dict.fromkeys(layers, dataset.scales[0]),
                biases=dict.fromkeys(layers, dataset.offsets[0]),
                tags=tags | dataset.tags(1),
            )
    # An attribute comes as "NC_GLOBAL#name", "name" or "variable_name".
    tags = {key.removeprefix("NC_GLOBAL#"): text for key, text in raster.header.tags.items()}
    listed = (text for key, text in tags.items() if re.search(r"(^|_)(bands|band_names)$", key))
    names = raster.header.names
    names = layer_names(names, {"band_names": next(listed, "")} | tags)
    raster.header = replace(raster.header, names=names, tags=tags | dates)
    return raster


def _dates(tags: dict[str, str]) -> dict[str, str]:
    """The tag of a variable's one date. Several are refused."""
    for axis in re.findall(r"\w+", tags.get("NETCDF_DIM_EXTRA", "")):
        units = _TIME_UNITS.match(tags.get(f"{axis}#units", ""))
        if units or axis.lower() in ("t", "time", "date"):
            count = int(re.findall(r"\d+", tags.get(f"NETCDF_DIM_{axis}_DEF", "1"))[0])
            if count > 1:
                raise ImageryError(f"it holds {count} dates. {_ONE_DATE.format(axis)}")
        with suppress(KeyError, ValueError, OverflowError):
            if units:
                since = timedelta(
                    **{units[1]: float(tags[f"NETCDF_DIM_{axis}_VALUES"].strip("{}"))}
                )
                return {"date": str((datetime.fromisoformat(units[2]) + since).date())}
    return {}
