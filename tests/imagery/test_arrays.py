"""xarray in, and results that suit a notebook out."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray
from rasterio.crs import CRS

import sentinel_cls
from sentinel_cls.errors import ImageryError
from tests import make
from tests.make import FOUR

MODEL = Path(__file__).parents[1] / "released/format_1/pruned_int8.onnx"
CHIPS = np.stack([make.numbers(FOUR, (8, 8), 0, positive) for positive in (0, 1)]) / 1e4
NAMED = xarray.DataArray(CHIPS, {"band": list(FOUR)}, ("time", "band", "y", "x"))


@pytest.fixture(scope="module")
def model():
    return sentinel_cls.load(MODEL)


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.isel(band=[3, 0, 2, 1]),
        lambda a: a.transpose("x", "band", "y", "time"),
        lambda a: a.assign_coords(band=["blue", "green", "red", "nir"]).sortby("band"),
        lambda a: a.to_dataset("band")[list(FOUR[::-1])].assign(SCL=a[:, 0].drop_vars("band")),
        lambda a: a[:, ::-1].assign_coords(band=[1, 2, 3, 4]).assign_attrs(long_name=FOUR[::-1]),
        lambda a: (a * 1e4 + 1000).round().assign_attrs(scale_factor=1e-4, add_offset=-0.1),
        lambda a: a.rename(band="wavelength", y="lat", x="lon")[:, ::-1],
        lambda a: a.drop_vars("band"),
        lambda a: xarray.DataArray(a.values),
    ],
)
def test_chips_go_by_their_names(model, change):
    expected = model.predict_array(CHIPS)
    assert np.ptp(expected) > 0.3
    assert model.predict_array(change(NAMED)) == pytest.approx(expected, abs=1e-4)
    assert model.predict_array(change(NAMED[1:])) == pytest.approx(expected[1:], abs=1e-4)


def test_one_chip_needs_no_axis_for_chips(model):
    assert model.predict_array(NAMED[1]) == pytest.approx(model.predict_array(CHIPS[1:]))


@pytest.mark.parametrize(
    ("array", "bands", "cause"),
    [
        (NAMED[:, :3], None, "lacks B08"),
        (NAMED, FOUR[::-1], "leave it out"),
        (NAMED[:, [0, 1, 2, 3, 3]], None, "B08 twice"),
        (NAMED[:, :3].drop_vars("band"), None, "no band names"),
    ],
)
def test_bands_that_do_not_fit(model, array, bands, cause):
    with pytest.raises(ImageryError, match=cause):
        model.predict_array(array, bands)


def scene():
    values = np.concatenate([make.numbers(FOUR, (16, 40), 0, positive) for positive in (0, 1)], 1)
    x, y = make.EAST + 5 + 10.0 * np.arange(40), make.NORTH - 5 - 10.0 * np.arange(32)
    crs = xarray.DataArray(0, attrs={"crs_wkt": CRS.from_string(make.UTM).to_wkt()})
    coordinates = {"band": list(FOUR), "y": y, "x": x, "spatial_ref": crs}
    return xarray.DataArray(values, coordinates, ("band", "y", "x"))


def as_stackstac(array):
    corners = array.drop_vars("spatial_ref").assign_coords(x=array.x - 5, y=array.y + 5)
    return corners.assign_attrs(crs=make.UTM, transform=make.place())


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a[::-1].sortby("y").transpose("x", "y", "band") / 1e4,
        lambda a: a.expand_dims(time=[np.datetime64("2023-06-01", "ns")]).to_dataset("band"),
        as_stackstac,
    ],
)
def test_a_scene_gives_the_map_of_its_file(model, tmp_path, change):
    file = make.geotiff(tmp_path / "scene.tif", scene().values, FOUR)
    maps = (
        model.predict_scene(file, tmp_path / "a.tif"),
        model.predict_scene(change(scene()), tmp_path / "b.tif"),
    )
    with rasterio.open(maps[0].map) as expected, rasterio.open(maps[1].map) as found:
        assert (found.crs, found.transform) == (expected.crs, expected.transform)
        np.testing.assert_allclose(found.read(), expected.read(), atol=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a.drop_vars("spatial_ref"), "no CRS"),
        (lambda a: a.expand_dims(time=2), r"isel\(time=0\)"),
        (lambda a: a.values, "predict_array"),
    ],
)
def test_scenes_that_cannot_be_mapped(model, tmp_path, change, cause):
    with pytest.raises(ImageryError, match=cause):
        model.predict_scene(change(scene()), tmp_path / "map.tif")
    assert not list(tmp_path.iterdir())


def test_results_in_a_notebook(model, tmp_path):
    files = [make.chip(tmp_path / f"<b>{n}.tif", n, n, shape=(8, 8)) for n in (0, 1)]
    results = model.predict(tmp_path)
    table = results.to_dataframe()
    assert table.path.tolist() == [*map(str, files)] and table.label.tolist() == [0, 1]
    assert "&lt;b&gt;1.tif" in results._repr_html_() and "1 positive" in results._repr_html_()
    assert sentinel_cls.read(files[0])._repr_png_().startswith(b"\x89PNG")


def test_prediction_loads_nothing_heavy(tmp_path):
    code = "import sys, sentinel_cls; sentinel_cls.load(sys.argv[1]).predict(sys.argv[2])"
    code += "; print(*sys.modules)"
    loaded = make.python(code, MODEL, make.chip(tmp_path / "a.tif", 0, False)).split()
    assert not {"torch", "mlflow", "pandas", "xarray", "pystac"} & set(loaded)
