"""The one reader: any supported image as named bands of reflectance on one grid."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from sentinel_cls.bands import OTHER, SCL, band_name, spectral
from sentinel_cls.errors import ImageryError
from sentinel_cls.geo.grid import Grid, Window, side_by_side
from sentinel_cls.imagery import dates, pixels, radiometry
from sentinel_cls.imagery.band_order import choose_order, named_order
from sentinel_cls.imagery.decoders import open_raster
from sentinel_cls.imagery.notes import Note
from sentinel_cls.imagery.options import DatasetDefaults, ReadOptions
from sentinel_cls.imagery.products import Member, locate
from sentinel_cls.imagery.radiometry import Radiometry
from sentinel_cls.imagery.rasters import Placement, Raster, sample_with_data

MAX_READ_BYTES = 8 * 2**30
_CLOUD_CLASSES = (3, 8, 9, 10)  # shadow, cloud, dense cloud, cirrus


@dataclass(frozen=True)
class _Layer:
    raster: Raster
    index: int
    member: Member


class Scene:
    """An open image, from a chip to a whole tile. Close it, or use `with`."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.notes: list[Note] = []
        self._rasters: list[Raster] = []
        self._layers: dict[str, _Layer] = {}
        try:
            with _blaming(path):
                product = locate(path)
                samples, unnamed = self._open(product.members, options)
                self.bands = spectral(self._layers)
                self.grid = self._finest_grid()
                self._calibrate(product.xml, samples, unnamed, options)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for raster in self._rasters:
            raster.close()

    @property
    def dates(self) -> dates.Dates | None:
        """The first and last day of acquisition, where metadata, tags or names tell."""
        layer = self._layers[self.bands[0]]
        return (
            dates.from_tags(layer.raster.header.tags)
            or (layer.member.asset and layer.member.asset.dates)
            or dates.from_path(layer.member.path)
            or dates.from_path(self.path)
        )

    def read(self, window: Window | None = None, bands: Sequence[str] | None = None) -> np.ndarray:
        """Reflectance as float32 (bands, height, width): NaN at nodata and beyond the edges."""
        window, bands = window or self.grid.whole, bands or self.bands
        self.require(bands)
        with _blaming(self.path):
            if 4 * len(bands) * window.height * window.width > MAX_READ_BYTES:
                raise ImageryError(
                    f"{len(bands)} bands of {window.width} x {window.height} px need over 8 GB. "
                    "Read a part, with window=(row, column, height, width)."
                )
            if len(self._rasters) == 1:
                return self._reflectance(bands, window)
            reflectance = np.empty((len(bands), window.height, window.width), np.float32)
            for place, band in enumerate(bands):
                reflectance[place] = self._reflectance([band], window)[0]
            return reflectance

    def read_chips(
        self, bands: Sequence[str], size: int, windows: Sequence[Window]
    ) -> Iterator[np.ndarray]:
        """Square chips, as ingest and prediction both make them."""
        for strip, members in side_by_side(windows):
            if max(members[0].height, members[0].width) > pixels.MAX_CHIP_SIDE:
                raise ImageryError(
                    f"{self.path}: at {strip.width} x {strip.height} px it is a scene; chips have "
                    f"at most {pixels.MAX_CHIP_SIDE} px a side. Label a scene with points or "
                    "polygons, and map it with --out map.tif."
                )
            values = self.read(strip, bands)
            for window in members:
                left = window.column - strip.column
                yield pixels.resize(
                    np.ascontiguousarray(values[:, :, left : left + window.width]), size, size
                )

    def require(self, bands: Sequence[str]) -> None:
        if missing := [band for band in bands if band not in self._layers]:
            raise ImageryError(
                f"{self.path}: it lacks {' '.join(missing)}; it has {' '.join(self.bands)}. "
                "Use imagery with those bands, or do without them through data.keep_bands."
            )

    def clouds(self, window: Window | None = None) -> np.ndarray | None:
        """1 under cloud or its shadow, 0 where clear, NaN at nodata. None without an SCL layer."""
        if SCL not in self._layers:
            return None
        layer = self._layers[SCL]
        with _blaming(self.path):
            source = Placement(self.grid, layer.raster.header.grid, window or self.grid.whole)
            classes = layer.raster.read([layer.index], source.window)
            cloudy = np.where(classes > 0, np.isin(classes, _CLOUD_CLASSES), np.float32("nan"))
            return source.spread(cloudy)[0]

    def _reflectance(self, bands: Sequence[str], window: Window) -> np.ndarray:
        layers = [self._layers[band] for band in bands]
        raster = layers[0].raster
        source = Placement(self.grid, raster.header.grid, window)
        raw = raster.read([layer.index for layer in layers], source.window)
        scaling = [self.scaling[band] for band in bands]
        return source.spread(radiometry.to_reflectance(raw, scaling, raster.header.nodata))

    def _open(
        self, members: list[Member], options: ReadOptions
    ) -> tuple[dict[str, np.ndarray], tuple[str, ...] | None]:
        """Name every layer. Returns each band's sampled values, and the order if it was assumed."""
        samples, unnamed = {}, None
        for member in members:
            raster = open_raster(member.location)
            self._rasters.append(raster)
            header, (sample, valid) = raster.header, sample_with_data(raster)
            if member.band and len(header.names) > 1:
                raise ImageryError(
                    f"{member.path.name} is named as one band but has {len(header.names)} layers. "
                    "Name the file itself, not its folder."
                )
            names = _best_names(member, header.names)
            if member.band:
                order: tuple[str, ...] = (member.band,)
            else:
                order, self.notes = choose_order(names, sample, options.bands, options.defaults)
                unnamed = None if named_order(names) else order
            values = np.where(valid, sample, np.float32("nan")).reshape(len(sample), -1)
            for index, band in enumerate(order):
                if band != OTHER:
                    self._layers[band] = _Layer(raster, index, member)
                    samples[band] = values[index]
        if members[0].band:
            self.notes = [Note("One file per band, named by its file name or STAC item")]
        return samples, unnamed

    def _finest_grid(self) -> Grid:
        grids = [self._layers[band].raster.header.grid for band in self.bands]
        if len(self._rasters) > 1 and len({(grid.crs, not grid.transform) for grid in grids}) > 1:
            raise ImageryError("its band files differ in CRS. Reproject them to one.")
        return min(grids, key=_pixel_area) if len(self._rasters) > 1 else grids[0]

    def _calibrate(
        self,
        xml: dict[str, Radiometry],
        samples: dict[str, np.ndarray],
        unnamed: tuple[str, ...] | None,
        options: ReadOptions,
    ) -> None:
        """Settle scale and offset, together for the bands for which the same is declared."""
        groups: dict[tuple[Radiometry | None, np.dtype], dict[str, np.ndarray]] = {}
        by_layer: dict[Raster, list[Radiometry | None]] = {}
        for band in self.bands:
            layer = self._layers[band]
            if layer.raster not in by_layer:
                by_layer[layer.raster] = _declared_by_layer(layer.member, layer.raster)
            declared = xml.get(band) or by_layer[layer.raster][layer.index]
            groups.setdefault((declared, layer.raster.header.dtype), {})[band] = samples[band]
        self.scaling: dict[str, Radiometry] = {}
        for (declared, dtype), sample in groups.items():
            sample = _same_length(sample)
            scaling, found, notes = options.settle(declared, sample, dtype)
            self.scaling |= dict.fromkeys(sample, scaling)
            self.notes += [Note(f"Reflectance = {scaling}, from {scaling.evidence}"), *notes]
            offset_rejected = scaling.evidence == radiometry.REJECTED
            self.defaults = DatasetDefaults(
                unnamed, dtype.name, found, scaling.scale, scaling.offset, offset_rejected
            )


def _same_length(sample: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Band files of different sizes give samples of different lengths; pixels are compared."""
    shortest = min(map(len, sample.values()))
    return {
        band: values[np.arange(shortest) * len(values) // shortest]
        if len(values) > shortest
        else values
        for band, values in sample.items()
    }


def _best_names(member: Member, names: tuple[str | None, ...]) -> tuple[str | None, ...]:
    if member.band or (any(names) and named_order(names)):
        return names
    if member.asset and len(member.asset.names) == len(names) and spectral(member.asset.names):
        return member.asset.names
    return (band_name(member.path.stem),) if len(names) == 1 else names


def _declared_by_layer(member: Member, raster: Raster) -> list[Radiometry | None]:
    """The best evidence short of product XML, for each layer of a file."""
    header = raster.header
    count = len(header.names)
    by_item = member.asset.declared if member.asset else (None,)
    by_name = radiometry.from_name(member.path)
    if not (member.asset or header.gains or header.biases):
        return [radiometry.from_tags(1, 0, header.tags) or by_name] * count
    by_layer = []
    for index in range(count):
        gain, bias = header.gains.get(index, 1.0), header.biases.get(index, 0.0)
        by_tags = radiometry.from_tags(gain, bias, header.tags)
        if by_tags and by_name and not by_tags.offset and by_tags.scale == by_name.scale:
            by_tags = by_name if gain != 1 else by_tags  # a lone scale tag tells no offset
        by_layer.append(by_item[index if len(by_item) == count else 0] or by_tags or by_name)
    return by_layer


def _pixel_area(grid: Grid) -> float:
    return abs(grid.transform.determinant) if grid.transform else 1 / (grid.height * grid.width)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Name the image in every error. Decoders raise all sorts for a damaged file."""
    try:
        yield
    except ImageryError as error:
        raise ImageryError(f"{path}: {error}") from error
    except Exception as error:
        cause = error.__cause__ or error
        raise ImageryError(
            f"{path}: it cannot be read ({str(cause) or type(cause).__name__}). "
            "If it is damaged, download or export it again."
        ) from error


def cloud_share(clouds: np.ndarray | None) -> float | None:
    return None if clouds is None or np.isnan(clouds).all() else float(np.nanmean(clouds))
