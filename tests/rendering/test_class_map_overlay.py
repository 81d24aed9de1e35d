from PIL import Image

import acinus
from acinus.recipes.classes import DEFAULT_CLASS_PALETTE
from tests.helpers import make_block_image, write_color_model, write_tiff


def test_overlay_hue_on_dark_tissue_matches_legend(tmp_path):
    dark_acinar_rgb = (135, 55, 130)
    pixels = make_block_image()
    pixels[96:496, 160:640] = dark_acinar_rgb
    model_directory = write_color_model(tmp_path / "model")
    study = acinus.analyze(write_tiff(tmp_path / "slide.tif", pixels), model_directory, tmp_path / "study")
    (overlay_path,) = study.folder.glob("slide/*/overlay.jpg")
    class_index = max((0, 1), key=lambda index: study.areas()[index]["area_um2"])
    with Image.open(overlay_path) as overlay:
        overlay_hue = overlay.convert("HSV").getpixel((overlay.width // 2, overlay.width * 3 // 8))[0]
    legend_hue = (
        Image.new("RGB", (1, 1), DEFAULT_CLASS_PALETTE[class_index]).convert("HSV").getpixel((0, 0))[0]
    )
    assert abs(overlay_hue - legend_hue) <= 2
