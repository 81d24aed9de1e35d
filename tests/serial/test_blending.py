import io

import numpy as np
from PIL import Image

import acinus
from tests.serial.synthetic_sections import Mounting, write_ihc_slide

TILE_LOAD_DELAY_MS = 1500


def capture_blended_pixels(page, blend):
    """Set the blend slider, and return the gray values of the central part of the slide view."""
    page.get_by_label("Blend").fill(blend)
    page.wait_for_timeout(TILE_LOAD_DELAY_MS)
    screenshot = Image.open(io.BytesIO(page.locator("#slide-viewer").screenshot()))
    return np.asarray(screenshot.convert("L"))[150:450, 200:600].ravel()


def test_viewer_blends_registered_section_over_fixed_slide(
    tmp_path, fixed_path, tissue_classes, browser_context
):
    moving_path = write_ihc_slide(tmp_path / "moving.tif", tissue_classes, Mounting(40))
    acinus.register(fixed_path, moving_path, tmp_path / "out")

    with acinus.view(tmp_path / "out", browser=False) as viewer:
        page = browser_context.new_page()
        page.goto(viewer.url)
        page.get_by_text("Registration good: turned by").wait_for()
        fixed_pixels = capture_blended_pixels(page, "0")
        moving_pixels = capture_blended_pixels(page, "1")
        page.screenshot(path=tmp_path / "page.png")

    assert moving_pixels.mean() > fixed_pixels.mean() + 20
    assert np.corrcoef(fixed_pixels, moving_pixels)[0, 1] > 0.85
