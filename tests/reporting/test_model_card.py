"""The item is held against the schemas that pystac ships, with no network."""

import json
import re
from importlib.resources import files

import numpy as np
import pystac
import pytest
import shapely
import tifffile
from pystac.validation import JsonSchemaSTACValidator

import sentinel_cls
from sentinel_cls.model.spec import DetectorSpec
from sentinel_cls.reporting.model_card import CARD, ITEM, write_model_card
from sentinel_cls.workspace.workspace import Workspace
from tests import make


def validate(item):
    validator, shipped = JsonSchemaSTACValidator(), files("pystac") / "extensions/json-schema"
    validator.allow_list = []
    for name in ("mlm/v1.4.0", "classification/v1.1.0", "raster/v1.1.0"):
        schema = json.loads((shipped / f"{name}.json").read_text())
        validator.schema_cache[f"https://stac-extensions.github.io/{name}/schema.json"] = schema
    assert len(validator.validate(item, "Feature", "1.1.0", item["stac_extensions"])) == 2


def read(folder):
    return (folder / CARD).read_text("utf-8"), json.loads((folder / ITEM).read_text())


@pytest.fixture
def describe(finished, empty, tmp_path):
    """The finished run's card, had it been trained on these chips."""

    for variant in finished.export.variants:
        (tmp_path / variant.path.name).symlink_to(variant.path)

    def write(data, settings=None, **changes):
        cache, run = empty.cache(data, settings), Workspace(finished.project.workdir).trained_run()
        changes["chip_metres"] = cache.manifest.chip_metres
        spec = sentinel_cls.load(run.model).spec.model_copy(update=changes)
        write_model_card(tmp_path, run, cache, spec, finished.export.variants)
        card, item = read(tmp_path)
        validate(item)
        return card, item

    return write


def test_an_export_describes_itself(finished):
    best = finished.export.recommended
    card, item = read(best.parent)
    validate(item)
    assert "| B02 B03 B04 B08 |" in card and "| Pixel size | 10 m" in card
    assert finished.evaluate.verdict[0] in card
    assert re.search(rf"\| {best.name} .* Recommended", card)
    assets = pystac.Item.from_file(best.parent / ITEM).assets.values()
    (chosen,) = (a for a in assets if a.extra_fields.get("sentinel_cls:recommended"))
    model = sentinel_cls.load(chosen.get_absolute_href())
    assert model.threshold == chosen.extra_fields["sentinel_cls:threshold"]
    assert item["properties"]["mlm:input"][0]["bands"] == list(model.bands)

    item["properties"]["mlm:input"][0]["input"]["data_type"] = "float"
    with pytest.raises(pystac.STACValidationError):
        validate(item)


def test_it_says_where_and_when_and_names_stay_text(describe, tmp_path):
    for index in range(40):
        day, east = ("2021-05-03", "2023-08-19")[index % 2], 3000 * index + 300_000 * (index > 19)
        file = tmp_path / "d" / ("yes", "no")[index % 4 // 2] / f"{index}_{day}.tif"
        make.geotiff(file, make.numbers(make.FOUR, seed=index), make.FOUR, make.place(east))
    card, item = describe(tmp_path / "d", name="<b>船</b> | *x*", weights="/home/me/w.pt")
    assert "| When | 2021-05-03 to 2023-08-19 |" in card
    assert item["properties"]["end_datetime"] == "2023-08-19T23:59:59Z"
    ground = shapely.geometry.shape(item["geometry"])
    assert list(ground.bounds) == item["bbox"] and not ground.contains(ground.envelope.centroid)
    assert "船" in card and not re.search(r"<b>|\*x|/home", card + json.dumps(item["assets"]))
    assert item["properties"]["mlm:pretrained_source"] == "w.pt"


def test_a_detector_says_that_it_finds_objects(describe, chips):
    card, item = describe(
        chips, detector=DetectorSpec(zoom=1, log_mean=(), log_std=(), scaled_stem=False)
    )
    assert "Finds and counts objects" in card and "Test AP by object" in card
    assert "object-detection" in item["properties"]["mlm:tasks"]


def test_what_is_not_known_is_not_made_up(describe, tmp_path):
    for index in range(40):
        file = tmp_path / "d" / ("yes", "no")[index % 2] / f"{index}.tif"
        file.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(file, np.moveaxis(make.numbers(("B04", "B03", "B02"), seed=index), 0, -1))
    card, item = describe(tmp_path / "d", {"data.bands": "B04,B03,B02"})
    assert card.count("Not known") == 3
    assert item["geometry"] is None and "gsd" not in item["properties"]
    assert "undated" in item["properties"]["description"]
