"""The page that is sent with a map. Its script runs where Chromium is installed."""

import base64
import json
import os
import re
import shutil
import subprocess
from io import BytesIO

import numpy as np
import pytest
import shapely
from affine import Affine
from PIL import Image

from sentinel_cls.geo.grid import Grid
from sentinel_cls.inference.web_map import write_web_map

# Its top left corner is where zone 31's central meridian, 3° east, meets the equator.
GRID = Grid(200, 300, "EPSG:32631", Affine(10, 0, 500_000, 0, -10, 0))
POND = shapely.box(100, 40, 140, 80).difference(shapely.box(110, 50, 130, 70))
PAIR = shapely.MultiPolygon([shapely.box(10, 10, 12, 12), shapely.box(12, 12, 14, 14)])


def page(path, **changes):
    arguments = {
        "title": "ships",
        "backdrop": np.full((50, 75, 3), (200, 90, 20), np.uint8),
        "grid": GRID,
        "outlines": [POND, shapely.box(199, 99, 201, 101), PAIR],
        "scores": np.float32([0.7, 0.9, 0.4]),
        "areas": np.array([120_000, 400, 800]),
        "threshold": 0.7,
    }
    write_web_map(path / "map.html", **arguments | changes)
    text = (path / "map.html").read_text("utf-8")
    return text, json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])


def test_the_page_holds_the_scene_and_each_detection_in_its_place(tmp_path):
    _, scene = page(tmp_path)
    best, pond, pair = scene["detections"]
    assert (best["area"], best["at"]) == (400, [200, 100])
    assert best["place"] == pytest.approx([3 + 2 / 111.27, -1 / 110.53], abs=2e-5)
    assert len(pond["rings"]) == len(pair["rings"]) == 2
    assert POND.contains(shapely.Point(pond["at"]))
    picture = Image.open(BytesIO(base64.b64decode(scene["backdrop"].partition(",")[2])))
    assert picture.getpixel((74, 49)) == pytest.approx((200, 90, 20), abs=3)


def test_nothing_found_and_no_georeferencing_still_make_a_page(tmp_path):
    assert page(tmp_path, outlines=[], scores=[], areas=[])[1]["detections"] == []
    _, scene = page(tmp_path, grid=Grid(200, 300))
    assert scene["pixelMetres"] is scene["detections"][0]["place"] is None


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    text, _ = page(tmp_path, title='"><b>Été</b> {{ 1 }}')
    assert "<title>&#34;&gt;&lt;b&gt;Été&lt;/b&gt; {{ 1 }}</title>" in text
    assert "<b>Été" not in text
    assert "default-src 'none'" in text
    assert re.findall(r"<(?:script|link|img)[^>]* (?:src|href)=\"(.*?)\"", text) == ["data:,"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_counts_the_detections_that_reach_the_threshold(tmp_path):
    page(tmp_path)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update""".split()  # noqa: SIM905
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", (tmp_path / "map.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert ">2 detections</output>" in shown
    assert re.search(r'scale-line"[^>]*>\d+ m<', shown)
