"""Real files of each kind. They skip without SENTINEL_CLS_SAMPLES."""

import pytest

WATER, SCENE = {"positive": "water"}, {"positive": "water", "size": 32}
OF_CHIPS = "multi_label_table xlsx_table one_hot_columns split_lists png_previews nas_thumbnails"
OF_SCENES = """points_csv_lon_lat kmz_folder_per_class csv_with_wkt zipped_shapefile geoparquet
    gpkg_layer_per_class dated_labels across_180_degrees vector_split_column"""
CASES = {
    **dict.fromkeys(OF_CHIPS.split(), (WATER, 24, 8)),
    **dict.fromkeys(OF_SCENES.split(), (SCENE, 36, 12)),
    "earth_engine_geo_column": ({"size": 32}, 36, 12),
    "small_parcels": ({"positive": "011", "size": 32}, 120, 40),
    "chips_with_masks": ({"labels": "masks", "min_pixels": 10}, 24, 8),
    "scene_with_mask": ({"labels": "water_mask.tif", "size": 32}, 36, 12),
    "train_csv_and_test_csv": (WATER | {"labels": ["train.csv", "test.csv"]}, 24, 8),
    "numbered_chips_with_rank": ({}, 24, 8),
    "class_folders_with_notes": ({"labels": []}, 24, 8),
    "hls_granule_with_points": ({}, 32, 16),
}


@pytest.mark.parametrize("case", CASES)
def test_cases(samples, read, case):
    settings, *right = CASES[case]
    found = read(samples / "cases" / case, **settings)
    assert [len(found.samples), sum(sample.label for sample in found.samples)] == right
    assert not any(skip.fault for skip in found.skips)


def test_every_ship_gets_a_chip(samples, read):
    found = read(samples / "ships", unlabelled="negative")
    assert found.size == 32 and not found.skips
    assert sum(len(scene.positives) for scene in found.scenes) == 242
