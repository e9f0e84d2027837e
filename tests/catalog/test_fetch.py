"""What is fetched: the right pixels, of the right ground."""

import json
import warnings

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import transform as reproject

import sentinel_cls
from sentinel_cls.catalog import composite
from sentinel_cls.imagery.options import ReadOptions
from sentinel_cls.imagery.scene import Scene
from tests import make, stac

BANDS = ("B04", "B11")
APPLIED = "earthsearch:boa_offset_applied"


def fine(values, side):
    return values.repeat(side // len(values), 0).repeat(side // len(values), 1)


def clear_median(dates):
    """By numpy, of (layers, offset) pairs on one tile."""
    side = len(dates[0][0]["B04"])
    stack = [
        [
            np.where(
                np.isin(fine(layers["SCL"], side), (4, 5, 6)),
                (fine(layers[band], side) - float(offset)) / 10_000,
                np.nan,
            )
            for band in BANDS
        ]
        for layers, offset in dates
    ]
    with warnings.catch_warnings(action="ignore"):
        return np.nanmedian(stack, axis=0)


def assert_shows(path, expected):
    """As the product's own reader sees it. Half a digital number is lost in rounding."""
    with Scene(path, ReadOptions()) as scene:
        found, grid = scene.read(), scene.grid
    column, row = map(round, ~make.place() * grid.to_map(0, 0))
    expected = np.pad(expected, ((0, 0), (999, 999), (999, 999)), constant_values=np.nan)
    wanted = expected[:, 999 + row :, 999 + column :][:, : grid.height, : grid.width]
    assert np.isfinite(wanted).any()
    np.testing.assert_allclose(found, wanted, atol=0.51e-4)


def mixed_baselines(server):
    """Old and new baselines, each as its provider serves it."""
    earth = server.provider == stac.EARTH_SEARCH
    kinds = [("02.12", 0, False), ("05.11", 1000, False), ("04.00", 0 if earth else 1000, True)]
    dates = []
    for n in range(5):
        baseline, offset, applied = kinds[n % 3]
        dates.append((stac.layers(n, offset=offset, clouds=0.5), offset))
        properties = {"s2:processing_baseline": baseline} | ({APPLIED: applied} if earth else {})
        server.add(f"item{n}", f"2024-07-1{n}T10:00:00Z", dates[-1][0], properties=properties)
    return clear_median(dates)


@pytest.mark.parametrize("provider", [stac.EARTH_SEARCH, stac.PLANETARY])
def test_the_composite_is_numpys_median_of_clear_pixels_through_every_fault(serve, provider):
    job = serve(provider, page=2)
    server, expected = job.server, mixed_baselines(job.server)
    server.add("too-late", "2024-10-01T00:00:01Z", stac.layers(8))
    server.add("cloudy", "2024-08-01T10:00:00Z", stac.layers(9), properties={"eo:cloud_cover": 61})
    server.token_reads = 40
    server.faults += [
        *(["GET / ", 503, 1], ["/search", 429, 2], ["/search", 502, 1], ["/search", "drop", 1]),
        *(["item1/B04", 429, 2], ["item2/SCL", 500, 2], ["GET.*item3/B11", "drop", 1]),
        ["item4/B04.tif bytes=[1-9]", "drop", 1],
    ]
    job.label(make.point(50, 50), make.box(130, 120, 200, 210))
    result = job.fetch()
    assert not any(left for *_, left in server.faults)
    assert len(server.tokens) > 1 or provider == stac.EARTH_SEARCH
    assert (len(result.scenes), result.items) == (2, 5)
    for path in result.scenes:
        assert_shows(path, expected)
    used = json.loads((result.folder / "items.json").read_text())
    assert [item["offset"] for item in used][:2] == [0, -1000]
    assert used[0]["scenes"] == [path.name for path in result.scenes]


@pytest.mark.parametrize(
    ("provider", "name"),
    [(stac.EARTH_SEARCH, "earthsearch-l2a-item"), (stac.PLANETARY, "pc-item-baseline-0511")],
)
def test_the_same_with_items_made_from_real_replies(serve, samples, provider, name):
    template = json.loads((samples / "stac" / f"{name}.json").read_text())
    job = serve(provider, page=2, template=template)
    expected = mixed_baselines(job.server)
    job.label(make.point(60, 60), make.point(100, 100))
    assert_shows(*job.fetch().scenes, expected)


def test_scenes_are_cogs_that_describe_themselves(job):
    with rasterio.open(job.fetch().scenes[0]) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.descriptions, file.nodata) == (BANDS, 0)
        assert (file.scales, file.offsets) == ((1e-4,) * 2, (-0.1,) * 2)
        assert file.tags()["SENTINEL_CLS_DATES"] == "2024-06-01/2024-09-30"


def test_median_of_any_count():
    stack = np.random.default_rng(0).integers(0, 4, (6, 500)).astype(np.uint16) * 21_001
    stack[:, 0] = 0
    expected = np.ma.median(np.ma.masked_equal(stack, 0), axis=0).filled(0).round()
    np.testing.assert_array_equal(composite.median(stack), expected)


def test_an_offset_that_is_wrongly_said_to_be_in_is_not_taken_out_twice(serve, capsys):
    job, layers = serve(), stac.layers(0, offset=0)
    job.server.add("wrong", "2024-07-01T10:00:00Z", layers, properties={APPLIED: False})
    job.label(make.point(60, 60), make.point(100, 100))
    assert_shows(*job.fetch().scenes, clear_median([(layers, 0)]))
    assert "wrong says that the offset is still in" in capsys.readouterr().err


def test_duplicates_and_overlapping_tiles_count_once_and_split_datastrips_both(serve):
    job = serve(stac.PLANETARY)
    add, dates = job.server.add, [stac.layers(n) for n in range(3)]
    old = {"s2:processing_baseline": "03.00"}
    add("first-old", "2024-07-01T10:00:00Z", stac.layers(7, offset=0), properties=old)
    add("first-new", "2024-07-01T10:00:00Z", dates[0])
    for name, rows in (("north", slice(0, 80)), ("south", slice(80, None))):
        half = {band: np.zeros_like(values) for band, values in dates[1].items()}
        for band, values in half.items():
            inside = np.zeros(256, bool)
            inside[rows] = True
            values[inside[:: 256 // len(values)]] = dates[1][band][inside[:: 256 // len(values)]]
        add(name, "2024-07-06T10:00:00Z", half)
    add("west", "2024-07-11T10:00:00Z", dates[2])
    east = {band: values[:, len(values) // 4 :] for band, values in dates[2].items()}
    add("east", "2024-07-11T10:00:04Z", east, (make.EAST + 640, make.NORTH))
    job.label(make.point(60, 60), make.point(100, 100))
    result = job.fetch()
    assert_shows(*result.scenes, clear_median([(layers, 1000) for layers in dates]))
    assert not job.server.asked("first-old/B11")


def test_least_cloudy_is_judged_on_the_site_and_keeps_its_clouds(serve):
    job, dates = serve(), [stac.layers(n, clouds=share) for n, share in enumerate((0.6, 0.1, 0.3))]
    for n, layers in enumerate(dates):
        cloud = {"eo:cloud_cover": 50 if n == 1 else 1}
        job.server.add(f"item{n}", f"2024-07-0{n + 1}T10:00:00Z", layers, properties=cloud)
    job.label(make.point(60, 60), make.point(100, 100))
    (path,) = job.fetch({"fetch.composite": "least_cloudy"}).scenes
    assert_shows(path, np.array([fine(dates[1][band], 256) / 10_000 - 0.1 for band in BANDS]))
    with Scene(path, ReadOptions()) as scene:
        assert 0.05 < np.nanmean(scene.clouds()) < 0.11
        assert [str(day) for day in scene.dates] == ["2024-07-02"] * 2
    assert not job.server.asked("item2/B11")


def test_a_labels_own_dates_win(job):
    here = make.point(60, 60)
    job.label((here, {"date": "2024-07-02"}), (here, {"date": "2024-07-01/2024-07-02"}), here)
    dates = [(stac.layers(n, clouds=0.1), 1000) for n in range(3)]
    usual, both, second = job.fetch().scenes
    assert_shows(usual, clear_median(dates))
    assert_shows(both, clear_median(dates[:2]))
    assert_shows(second, clear_median(dates[1:2]))


def test_labels_without_clear_pixels_are_listed(serve, capsys):
    job, layers = serve(), stac.layers(0)
    layers["SCL"][20:30, 20:30] = layers["SCL"][60:, 60:] = 9
    job.server.add("item", "2024-07-01T10:00:00Z", layers)
    half_clear = make.box(30, 30, 50, 50)
    job.label(make.point(50, 50), half_clear, make.point(200, 200), make.point(9000, 9000))
    result = job.fetch()
    assert sorted(result.unclear) == [f"mines é.geojson, feature {n}" for n in (1, 3, 4)]
    assert len(result.scenes) == 1
    assert "No clear pixel for 3 labels" in capsys.readouterr().err


def test_only_the_blocks_around_the_labels_are_read_and_the_size_is_told_first(serve, capsys):
    job = serve()
    job.server.add("item", "2024-07-01T10:00:00Z", stac.layers(0, 2048), block=256)
    job.label(make.point(100, 100), make.point(180, 180), make.point(1900, 1900))
    assert len(job.fetch().scenes) == 3
    assert job.server.bytes_sent < sum(map(len, job.server.files.values())) / 20
    assert "Fetching 3 scenes from 1 item: about 1 MB" in capsys.readouterr().err


def test_a_scene_of_many_blocks_has_no_seams(serve):
    job, dates = serve(), [stac.layers(n, 640, clouds=0.3) for n in range(2)]
    for n, layers in enumerate(dates):
        job.server.add(f"item{n}", f"2024-07-0{n + 1}T10:00:00Z", layers)
    area = make.geojson(job.folder / "area.geojson", [(make.box(40, 45, 590, 595), {})])
    result = job.fetch({"data.labels": None, "fetch.area": area})
    assert_shows(*result.scenes, clear_median([(layers, 1000) for layers in dates]))
    assert result.empty_share == pytest.approx(0.09, abs=0.01)
    assert not list(result.folder.glob(".parts"))


@pytest.mark.parametrize(
    ("longitude", "latitude", "zones"),
    [(12, 50, (32632, 32633)), (180, -17, (32760, 32701)), (180, 0, (32660, 32701))],
)
def test_across_the_border_of_two_zones(serve, longitude, latitude, zones):
    """Each tile ends 100 m past the border, and its pixels tell their own latitude."""
    job, side = serve(), 200
    for epsg, left in zip(zones, (1900, 100), strict=True):
        (x,), (y,) = reproject("EPSG:4326", f"EPSG:{epsg}", [longitude], [latitude])
        east, north = (x - left) // 20 * 20, (y + 1000) // 20 * 20
        rows, columns = np.mgrid[:side, :side].reshape(2, -1) * 10 + 5
        _, degrees = reproject(f"EPSG:{epsg}", "EPSG:4326", east + columns, north - rows)
        red = (3000 + 1e5 * (np.reshape(degrees, (side, side)) - latitude)).astype(np.uint16)
        layers = {"B04": red, "SCL": np.full((side // 2,) * 2, 4, np.uint8)}
        job.server.add(str(epsg), "2024-07-01T10:00:00Z", layers, (east, north), epsg)
    west, east = longitude - 0.003, (longitude + 180.003) % 360 - 180
    points = [shapely.Point(x, latitude).__geo_interface__ for x in (west, east)]
    features = [
        {"type": "Feature", "geometry": point, "properties": {"label": label}}
        for point, label in zip(points, ("yes", "no"), strict=True)
    ]
    job.label().write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    area = [west, latitude - 0.002, east, latitude + 0.002]
    result = job.fetch({"fetch.bands": ["B04"], "fetch.area": area})
    assert (len(result.scenes), result.items, result.labels.items) == (1, 2, 2)
    assert not result.labels.unclear
    for path in (*result.scenes, *result.labels.scenes):
        with rasterio.open(path) as file:
            rows, columns = np.indices(file.shape).reshape(2, -1)
            _, degrees = reproject(file.crs, "EPSG:4326", *file.xy(rows, columns))
        expected = 0.2 + 10 * (np.array(degrees) - latitude)
        np.testing.assert_allclose(sentinel_cls.read(path).reflectance.ravel(), expected, atol=8e-4)
