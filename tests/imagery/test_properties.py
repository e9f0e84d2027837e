"""Named bands are never misread. Unnamed ones are, in just the ways that are listed here."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel_cls import read
from sentinel_cls.bands import ESA, L2A, RGB
from sentinel_cls.errors import ImageryError
from tests.imagery.ground import COVERS, assert_is, ground, offers
from tests.make import FOUR, geotiff

WORDS = "coastal blue green red rededge1 rededge2 rededge3 nir nir08 nir09 cirrus swir16 swir22"
SPELLINGS = [
    str,
    lambda band: f"S2_{band.lower()}_10m",
    lambda band: WORDS.split()[ESA.index(band)],
]
# The type, the stored value of a digital number, and the tags that go with them.
SCALINGS = [
    ("uint16", lambda n: n, {}),
    ("float32", lambda n: n, {}),
    ("float32", lambda n: n / 1e4, {}),
    ("uint16", lambda n: n + 1000, {"scales": 1e-4, "offsets": -0.1}),
    ("float32", lambda n: n / 100, {"scales": 0.01}),
    ("int32", lambda n: n * 10, {"scales": 1e-5}),
    ("uint16", lambda n: n * 4, {"tags": {"scale_factor": "0.000025", "add_offset": "0"}}),
]
subsets = st.permutations(ESA).flatmap(lambda o: st.integers(2, 13).map(lambda n: tuple(o[:n])))
covers, spellings = st.sampled_from(list(COVERS)), st.sampled_from(SPELLINGS)


@given(subsets, covers, spellings, st.sampled_from(SCALINGS))
def test_any_order_and_scaling_of_named_bands(tmp_path_factory, bands, cover, spell, scaling):
    (dtype, store, profile), array = scaling, ground(bands, cover)
    path = tmp_path_factory.mktemp("t") / "a.tif"
    geotiff(path, store(array).astype(dtype), [*map(spell, bands)], **profile)
    assert_is(read(path), array, bands)


@given(st.lists(st.sampled_from(ESA), min_size=1, max_size=12), spellings, st.data())
def test_any_repetition_of_named_bands(tmp_path_factory, bands, spell, data):
    bands = data.draw(st.permutations([*bands, bands[0]]))
    array = np.concatenate([ground([band], seed=n) for n, band in enumerate(bands)])
    names = [f"t{place}_{spell(band)}" for place, band in enumerate(bands)]
    path = geotiff(tmp_path_factory.mktemp("t") / "a.tif", array, names)
    with pytest.raises(ImageryError, match="more than once") as caught:
        read(path)
    for offer in offers(caught.value):
        assert all(chosen in ("-", band) for chosen, band in zip(offer, bands, strict=False))
        assert_is(read(path, offer), array, offer)


def test_twelve_dates_under_one_name(tmp_path):
    array = np.concatenate([ground(["B04"], seed=seed) for seed in range(12)])
    with pytest.raises(ImageryError, match="dates"):
        read(geotiff(tmp_path / "a.tif", array, ["B04"] * 12))


@given(st.permutations(FOUR), st.sampled_from([1 / 255, 1 / 39, 6.5535, 10]))
def test_an_undeclared_scale_draws_a_warning(tmp_path_factory, bands, factor):
    array = (ground(bands) * factor).round().astype("uint16")
    image = read(geotiff(tmp_path_factory.mktemp("t") / "a.tif", array, bands))
    assert any("data.scale" in note for note in image.notes)


@given(st.permutations(L2A), st.sampled_from(["forest", "soil"]))
def test_a_shuffle_of_unnamed_bands_is_refused(tmp_path_factory, order, cover):
    """Unless it only swaps bands of nearly one brightness."""
    array = ground(order, cover)
    try:
        image = read(geotiff(tmp_path_factory.mktemp("t") / "a.tif", array))
    except ImageryError as error:
        assert L2A not in offers(error)
    else:
        ratios = image.reflectance.mean((1, 2)) * 1e4 / ground(L2A, cover).mean((1, 2))
        assert np.abs(np.log(ratios)).max() < np.log(2)


@pytest.mark.parametrize(
    ("swapped", "cover"),
    [
        (("B02", "B04"), "forest"),
        (("B01", "B02"), "soil"),
        (("B08", "B8A"), "forest"),
        (("B07", "B09"), "forest"),
        (("B11", "B12"), "soil"),
        (("B06", "B12"), "water"),  # over water, all from B05 on are nearly black
    ],
)
def test_these_unnamed_orders_pass_for_l2a(tmp_path, swapped, cover):
    a, b = swapped
    order = [{a: b, b: a}.get(band, band) for band in L2A]
    array = ground(order, cover)
    assert_is(read(geotiff(tmp_path / "a.tif", array)), array, L2A)


def test_blue_green_red_passes_for_rgb_and_a_doubled_scale_for_bright_ground(tmp_path):
    picture = (ground(RGB[::-1]) / 11).astype("uint8")
    assert read(geotiff(tmp_path / "a.tif", picture)).bands == RGB[::-1]
    doubled = ground(FOUR) * np.uint16(2)
    assert_is(read(geotiff(tmp_path / "b.tif", doubled, FOUR)), doubled, FOUR)
