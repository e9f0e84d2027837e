"""Generated ground whose bands vary together, as real ones do."""

import numpy as np
from scipy.ndimage import zoom

from sentinel_cls.bands import ESA, L2A

# Digital numbers of surface reflectance, with cirrus as L1C has it.
COVERS = {
    "forest": (250, 300, 520, 330, 900, 2300, 2800, 2900, 3050, 3000, 12, 1500, 700),
    "soil": (900, 1100, 1450, 1900, 2200, 2450, 2650, 2700, 2850, 2900, 20, 3600, 2900),
    "water": (420, 430, 480, 260, 200, 130, 120, 100, 90, 80, 8, 60, 45),
}
SIX = ("B02", "B03", "B04", "B08", "B11", "B12")
TEN = tuple(band for band in L2A if band not in ("B01", "B09"))
TEXT_ORDER = ("B01", "B11", "B12", *L2A[1:10])


def ground(bands=L2A, cover="forest", seed=0, side=16):
    """uint16 (bands, side, side): patches of `cover` and a little soil, in light and shade."""
    rng = np.random.default_rng(seed)
    mix, light = (zoom(rng.uniform(size=(4, 4)), side / 4, order=1) for _ in range(2))
    mix *= 0.01 if cover == "water" else 0.15
    main, soil = (
        np.array([COVERS[name][ESA.index(band)] for band in bands])[:, None, None]
        for name in (cover, "soil")
    )
    values = ((1 - mix) * main + mix * soil) * (0.85 + 0.3 * light)
    return (values * rng.normal(1, 0.005, values.shape)).astype(np.uint16)


def assert_is(image, array, bands, scale=1e4):
    """`array` holds `bands` in that order."""
    assert image.bands == tuple(band for band in ESA if band in bands)
    expected = array[[list(bands).index(band) for band in image.bands]] / scale
    np.testing.assert_allclose(image.reflectance, expected, atol=2e-5)


def offers(error):
    """The values of data.bands that a refusal offers."""
    lines = [line.strip() for line in str(error).splitlines()]
    return [tuple(s.partition("=")[2].split(",")) for s in lines if s.startswith("data.bands=")]
