import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel_cls import read
from sentinel_cls.bands import ESA, L2A
from sentinel_cls.imagery import pixels
from tests.make import FOUR, geotiff, numbers

PRODUCT = "S2A_MSIL2A_20190101T100000_N{}_R122_T32UNA_20230101T120000"
SAND = numbers(FOUR) + 2000  # too bright for its values to tell anything


@pytest.mark.parametrize(
    ("name", "profile", "offset"),
    [
        (PRODUCT.format("0500") + ".tif", {}, 1000),
        (PRODUCT.format("0400") + "/a.tif", {}, 1000),
        (PRODUCT.format("0400") + ".tif", {"scales": 1e-4}, 1000),
        (PRODUCT.format("0213") + ".tif", {}, 0),
        (PRODUCT.format("9999") + ".tif", {}, 0),
        ("a.tif", {"scales": 1e-4, "offsets": -0.1}, 1000),
        ("a.tif", {"scales": 1e-4, "offsets": -0.1, "driver": "COG"}, 1000),
        ("a.tif", {"tags": {"PROCESSING_BASELINE": "05.09"}}, 1000),
    ],
)
def test_metadata_decides_the_offset(tmp_path, name, profile, offset):
    image = read(geotiff(tmp_path / name, SAND + offset, FOUR, **profile))
    np.testing.assert_allclose(image.reflectance, SAND / 1e4, atol=1e-6)


@pytest.mark.parametrize("bands", [ESA, L2A, FOUR])
def test_2019_and_2023_agree_with_no_metadata(tmp_path, bands):
    ground = (
        numbers(bands)
        if bands == ESA
        else numbers(bands) - 300 * (np.array(bands) == "B02")[:, None, None]
    )
    old, new = (
        read(geotiff(tmp_path / f"{o}.tif", (ground + o).astype("uint16"), bands))
        for o in (0, 1000)
    )
    np.testing.assert_array_equal(old.reflectance, new.reflectance)


def test_an_offset_is_not_removed_twice(tmp_path):
    image = read(geotiff(tmp_path / (PRODUCT.format("0400") + ".tif"), numbers(FOUR), FOUR))
    np.testing.assert_allclose(image.reflectance, numbers(FOUR) / 1e4, atol=1e-6)
    assert any("already removed" in note for note in image.notes)


def test_an_undecidable_offset_is_said_and_can_be_set(tmp_path):
    path = geotiff(tmp_path / "a.tif", SAND, FOUR)
    assert any("data.offset" in note for note in read(path).notes)
    told = read(path, offset=-1000)
    np.testing.assert_allclose(told.reflectance, (SAND - 1000) / 1e4, atol=1e-6)
    assert not any("assumed not" in note for note in told.notes)


@pytest.mark.parametrize(
    ("setting", "warning"),
    [({"offset": -1000}, "below zero"), ({"scale": 1}, "above 1.3"), ({"scale": 1e8}, "black")],
)
def test_implausible_results_draw_a_warning(tmp_path, setting, warning):
    assert any(
        warning in note for note in read(geotiff(tmp_path / "a.tif", numbers()), **setting).notes
    )


@pytest.mark.parametrize(("dtype", "full"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_copernicus_browser(tmp_path, dtype, full):
    for band in ("B02", "B03", "B04"):
        geotiff(
            tmp_path / f"2024_Sentinel-2_L2A_{band}_(Raw).tiff",
            np.full((1, 8, 8), 0.2 * full, dtype),
        )
    np.testing.assert_allclose(read(tmp_path).reflectance, 0.2, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "value", "tag"),
    [
        ("uint16", 0, None),
        ("uint16", 65535, None),
        ("uint16", 7, 7),
        ("int16", -32768, None),
        ("int16", -9999, None),
        ("float32", np.nan, None),
        ("float32", np.inf, None),
        ("float32", -3.4e38, None),
    ],
)
def test_nodata_is_masked_before_the_offset(tmp_path, dtype, value, tag):
    array = (numbers(FOUR) + 1000).astype(dtype)
    array[:, :4], array[0, 8, 8] = value, 900
    image = read(geotiff(tmp_path / "a.tif", array, FOUR, nodata=tag), offset=-1000)
    assert np.isnan(image.reflectance[:, :4]).all() and not np.isnan(image.reflectance[:, 4:]).any()
    assert image.reflectance[0, 8, 8] == pytest.approx(-0.01)


def test_reflectance_may_be_zero_negative_or_above_one(tmp_path):
    array = (numbers(FOUR) / 1e4).astype("float32")
    array[0, 0, :3] = 0, -0.02, 1.4
    np.testing.assert_array_equal(read(geotiff(tmp_path / "a.tif", array, FOUR)).reflectance, array)


def test_the_cache_holds_every_digital_number():
    reflectance = np.append(
        np.arange(-1000, 62_000, dtype=np.float32) / np.float32(1e4), np.float32("nan")
    )
    np.testing.assert_array_equal(pixels.dequantise(pixels.quantise(reflectance)), reflectance)


@given(st.integers(5, 60), st.integers(5, 60), st.integers(8, 30))
def test_resizing_keeps_the_mean_and_leaves_nodata_out(height, width, size):
    chip = numbers(shape=(height, width)).astype(np.float32)
    np.testing.assert_allclose(
        pixels.resize(chip, size, size).mean((1, 2)), chip.mean((1, 2)), rtol=1e-3
    )
    flat = np.where(chip > chip.mean((1, 2), keepdims=True), np.float32("nan"), np.float32(0.3))
    resized = pixels.resize(flat, size, size)
    np.testing.assert_allclose(resized[~np.isnan(resized)], 0.3, rtol=1e-4)


def test_enlarging_takes_each_row_from_the_pixels_that_it_covers():
    """OpenCV's area filter does not, at sizes such as these."""
    chip = np.random.default_rng(0).random((1, 68, 68), np.float32)
    exact = chip.repeat(24, 1).repeat(24, 2).reshape(1, 96, 17, 96, 17).mean((2, 4))
    np.testing.assert_allclose(pixels.resize(chip, 96, 96), exact, atol=1e-4)


def test_water_that_dips_under_the_offset_draws_a_warning(tmp_path):
    water = np.array([1300, 1250, 1050, 900], "uint16")[:, None, None].repeat(8, 1).repeat(8, 2)
    assert any(
        "data.offset" in note for note in read(geotiff(tmp_path / "a.tif", water, FOUR)).notes
    )


@pytest.mark.parametrize("side", [512, 1200])
def test_a_nearly_empty_scene_is_judged_by_the_data_it_has(tmp_path, side):
    scene = np.full((4, side, side), np.nan, "float32")
    scene[:, 451:454, 451:454] = numbers(FOUR, (3, 3)) / 1e4
    np.testing.assert_array_equal(read(geotiff(tmp_path / "a.tif", scene, FOUR)).reflectance, scene)


def test_a_software_version_is_no_baseline(tmp_path):
    properties, assets = {"processing:version": "5.2.0"}, {"data": {"href": "a.tif"}}
    item = {"type": "Feature", "properties": properties, "assets": assets}
    (tmp_path / "a.json").write_text(json.dumps(item))
    image = read(geotiff(tmp_path / "a.tif", numbers(FOUR), FOUR))
    np.testing.assert_allclose(image.reflectance, numbers(FOUR) / 1e4, atol=1e-6)
