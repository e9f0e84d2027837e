import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import transform

from sentinel_cls.config.sections import SplitConfig
from sentinel_cls.dataset.splits import Chips, fold_splits, make_split
from sentinel_cls.errors import LabelError
from tests import make

SQUARE = np.array([(0, 1), (1, 1), (1, 0), (0, 0)]) * 0.005


def table(labels, corners=None, **columns):
    count = len(labels)
    footprints = (
        np.full((count, 4, 2), np.nan) if corners is None else np.array(corners)[:, None] + SQUARE
    )
    defaults = {
        "digests": map(str, range(count)),
        "groups": [""] * count,
        "given": [""] * count,
        "earlier": [""] * count,
    }
    text = {key: np.array(list(value), object) for key, value in (defaults | columns).items()}
    return Chips(
        names=np.arange(count), labels=np.array(labels, int), footprints=footprints, **text
    )


def straddling(chips, splits):
    shapes = shapely.polygons(chips.footprints)
    a, b = shapely.STRtree(shapes).query(shapes)
    real = shapely.area(shapely.intersection(shapes[a], shapes[b])) > 0.02 * shapes[0].area
    return real & (splits[a] != splits[b]) & (splits[a] != "excluded") & (splits[b] != "excluded")


def test_stratified_and_seeded():
    chips = table(np.arange(1000) % 10 == 0)
    splits = make_split(chips, SplitConfig()).splits
    assert [chips.labels[splits == name].sum() for name in ("train", "val", "test")] == [65, 15, 20]
    assert (splits == make_split(chips, SplitConfig()).splits).all()
    assert (splits != make_split(chips, SplitConfig(seed=1)).splits).any()


@given(seed=st.integers(0, 1000), step=st.sampled_from([0.0025, 0.004, 0.005, 0.02]))
def test_overlapping_chips_never_straddle(seed, step):
    rng = np.random.default_rng(seed)
    chips = table(rng.random(400) < 0.3, np.mgrid[:20, :20].reshape(2, -1).T * step + [9, 45])
    splits = make_split(chips, SplitConfig(seed=seed)).splits
    assert not straddling(chips, splits).any()
    assert all(len(set(chips.labels[splits == name])) == 2 for name in ("train", "val", "test"))
    assert step < 0.005 or "excluded" not in splits


@pytest.mark.parametrize("column", ["digests", "groups"])
def test_duplicates_and_groups_stay_together(column):
    chips = table(np.arange(90) % 3 == 0, **{column: [f"k{i % 30}" for i in range(90)]})
    splits = make_split(chips, SplitConfig()).splits.reshape(3, 30)
    assert (splits == splits[0]).all() and set(splits[0]) == {"train", "val", "test"}


def test_a_given_split_is_kept_and_its_leaks_reported():
    given_split = ["train"] * 20 + ["val"] * 5 + ["test"] * 5
    chips = table(np.arange(30) % 2, digests=[*map(str, range(29)), "1"], given=given_split)
    split = make_split(chips, SplitConfig())
    assert list(split.splits) == given_split
    assert "2 chips overlap, duplicate" in split.notes[0].text and split.notes[0].warning


def test_validation_is_carved_from_a_given_training_set():
    splits = make_split(
        table(np.arange(60) % 2, given=["train"] * 50 + ["test"] * 10), SplitConfig()
    ).splits
    assert set(splits[:50]) == {"train", "val"} and set(splits[50:]) == {"test"}


@pytest.mark.parametrize(
    ("chips", "fix"),
    [
        (table(np.arange(50) < 2), "at least 3"),
        (table(np.arange(50) % 2, [(9, 45)] * 50), "split.by=chip"),
        (
            table([0, 1, 0, 1, 0, 0], given=["train", "train", "val", "val", "test", "test"]),
            "test has no positive",
        ),
    ],
)
def test_an_impossible_split_says_why(chips, fix):
    with pytest.raises(LabelError, match=fix):
        make_split(chips, SplitConfig())


def test_one_place_in_two_utm_zones_is_one_place(tmp_path, empty):
    for index in range(40):
        for crs in ("EPSG:32632", "EPSG:32633"):
            (x,), (y,) = transform("EPSG:4326", crs, [12], [45 + index / 10])
            array = make.numbers(make.FOUR, seed=index + int(crs[-2:]) * 100)
            spot = make.place(x - make.EAST, y - make.NORTH)
            make.geotiff(
                tmp_path / "d" / str(index % 2) / f"{index:02}_{crs[-2:]}.tif",
                array,
                make.FOUR,
                spot,
                crs,
            )
    splits = empty.cache(tmp_path / "d").splits
    assert (splits[::2] == splits[1::2]).all() and "excluded" not in splits


def test_a_held_out_region_is_the_test_set(chips, tmp_path, empty):
    region = make.geojson(tmp_path / "r.geojson", [(make.box(-100, -5000, 2200, 100), {})])
    cache = empty.cache(chips, {"split.test_region": region})
    inside = [int(path[:-4].rpartition("_")[2]) % 20 < 5 for path in cache.column("path")]
    assert ((cache.splits == "test") == inside).all()


def test_adding_chips_leaves_the_old_ones_where_they_were(tmp_path, empty):
    before = empty.cache(make.class_folders(tmp_path / "d", 40))
    after = empty.cache(make.class_folders(tmp_path / "d", 40, start=40))
    splits = dict(zip(after.column("path"), after.splits, strict=True))
    assert [splits[path] for path in before.column("path")] == list(before.splits)
    assert after.manifest.splits["test"] > before.manifest.splits["test"]


def test_folds_hold_each_chip_out_once_and_never_touch_the_test_set(chips, empty):
    cache = empty.cache(chips)
    folds = np.array([fold_splits(cache, fold, 3) for fold in range(3)])
    assert ((folds == "val").sum(axis=0) == (cache.splits != "test")).all()
    assert ((folds == "test") == (cache.splits == "test")).all()


def test_a_few_blank_cells_do_not_become_the_validation_set():
    chips = table(np.arange(200) % 2, given=[""] * 4 + ["train"] * 156 + ["test"] * 40)
    splits = make_split(chips, SplitConfig()).splits
    assert (splits == "val").sum() > 20 and set(np.flatnonzero(splits == "test")) == {
        *range(160, 200)
    }
