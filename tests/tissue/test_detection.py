import cv2
import numpy as np
import pytest
import tifffile

from acinus import open_slide
from acinus.errors import SlideError
from acinus.tissue import detect_tissue
from tests.helpers import PUBLIC_DATA_DIRECTORY, make_random_texture, requires_public_data, write_tiff


def detect_in_file(path, mpp=1):
    """Return the slide's boolean tissue mask at full resolution, and its white point."""
    with open_slide(path, mpp) as slide:
        tissue = detect_tissue(slide)
        bounds = slide.bounds(mpp)
    mask = tissue.compute_refined_mask(bounds, mpp, np.full(bounds.shape, 255, np.uint8))
    return mask > 0, tissue.white_point


@pytest.fixture
def detect_in_image(tmp_path):
    """`detect_in_file` for an array, after adding sensor noise and JPEG compression."""

    def detect_with_noise(rgb, mpp=1):
        is_unsaturated = (rgb > 0) & (rgb < 255)
        noisy_rgb = rgb + np.random.default_rng(0).normal(0, 1.5, rgb.shape) * is_unsaturated
        pixels = noisy_rgb.clip(0, 255).round().astype(np.uint8)
        return detect_in_file(write_tiff(tmp_path / "a.tif", pixels, compression="jpeg"), mpp)

    return detect_with_noise


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("gains", [(1, 1, 1), (0.55, 0.55, 0.55), (0.62, 0.56, 0.42), (0.5, 0.58, 0.66)])
def test_detect_tissue_tolerates_tinted_and_uneven_illumination(detect_in_image, synthetic_section, gains):
    y, x = np.mgrid[-1:1:1400j, -1:1:1400j]
    vignette = 1 - 0.1 * (x**2 + y**2)[..., None]
    mask, white_point = detect_in_image(synthetic_section.rgb * np.array(gains) * vignette, 0.5)
    assert compute_iou(mask, synthetic_section.labels > 0) > 0.95
    assert white_point == pytest.approx(np.array(gains) * 243 * 0.92, rel=0.06)


@pytest.mark.parametrize("fill_value", [0, 255])
@pytest.mark.parametrize("gain", [0.8, 0.97])
def test_detect_tissue_ignores_unscanned_areas(detect_in_image, synthetic_section, fill_value, gain):
    padding = [(900, 300), (0, 1100)]
    rgb = np.pad(synthetic_section.rgb * gain, [*padding, (0, 0)], constant_values=fill_value)
    mask, white_point = detect_in_image(rgb, 0.5)
    assert compute_iou(mask, np.pad(synthetic_section.labels > 0, padding)) > 0.95
    assert white_point == pytest.approx([243 * gain] * 3, abs=3)


def test_detect_tissue_finds_solid_tissue_on_saturated_background(detect_in_image):
    rgb = np.full((800, 800, 3), 255.0)
    rgb[200:600, 200:600] = (215, 140, 190) + (make_random_texture(400, 400)[..., :1] - 128.0) / 8
    mask, white_point = detect_in_image(rgb)
    assert mask[205:595, 205:595].all()
    assert mask.sum() < 430**2
    assert white_point == (255, 255, 255)


@pytest.mark.parametrize("gain", [1, 0.5])
def test_detect_tissue_keeps_field_without_background(detect_in_image, synthetic_section, gain):
    mask, _ = detect_in_image(synthetic_section.rgb[400:1000, 400:1000] * gain, 0.5)
    assert mask.all()


def test_detect_tissue_keeps_fat_but_not_dust_scratches_or_scale_bar(detect_in_image):
    rgb = np.full((3000, 3000, 3), 241, np.uint8)
    fat_mask = np.zeros(rgb.shape[:2], np.uint8)
    for row in range(12):
        for column in range(10):
            center = (500 + 150 * column + 75 * (row % 2), 500 + 130 * row)
            cv2.circle(rgb, center, 76, (222, 190, 215), 2)
            cv2.circle(fat_mask, center, 88, 1, cv2.FILLED)
    for x, y in np.random.default_rng(0).integers(2300, 3000, (40, 2)):
        cv2.circle(rgb, (int(x), int(y)), 6, (90, 90, 90), cv2.FILLED)
    cv2.line(rgb, (2600, 0), (2620, 2200), (150, 150, 150), 14)
    rgb[2800:2900, 100:1100] = 60
    mask, _ = detect_in_image(rgb, 0.5)
    assert compute_iou(mask, fat_mask > 0) > 0.93


@pytest.mark.parametrize("color", [(255, 255, 255), (240, 240, 240), (241, 236, 239), (150, 140, 120)])
def test_detect_tissue_finds_nothing_on_blank_slide(detect_in_image, color):
    mask, _ = detect_in_image(np.full((600, 600, 3), color, float))
    assert not mask.any()


@pytest.mark.parametrize("background_level", [0, 20])
@pytest.mark.parametrize("colors", [[(0, 0, 250)], [(30, 30, 250), (20, 230, 40), (240, 40, 200)]])
def test_detect_tissue_rejects_fluorescence_stored_as_rgb(detect_in_image, colors, background_level):
    rgb = np.full((800, 800, 3), background_level, np.uint8)
    for index, (x, y) in enumerate(np.random.default_rng(0).integers(0, 800, (2500, 2))):
        cv2.circle(rgb, (int(x), int(y)), 5, colors[index % len(colors)], cv2.FILLED)
    with pytest.raises(SlideError, match="fluorescence"):
        detect_in_image(rgb)


@pytest.mark.parametrize("gray_level", [200, 225])
def test_white_point_ignores_gray_smudge(detect_in_image, synthetic_section, gray_level):
    rgb = (synthetic_section.rgb * 1.05).clip(0, 255)
    rgb[:200, :200] = gray_level
    _, white_point = detect_in_image(rgb, 0.5)
    assert min(white_point) >= 252


def test_detect_tissue_ignores_green_pen_mark(detect_in_image):
    rgb = np.full((600, 600, 3), 240, np.uint8)
    mask, _ = detect_in_image(cv2.line(rgb, (50, 50), (500, 400), (40, 150, 90), 60))
    assert not mask.any()


def test_detect_tissue_does_not_fill_background_that_spans_image(detect_in_image):
    rgb = np.full((100, 1100, 3), 240, np.uint8)
    rgb[:, :900] = (215, 140, 190)
    mask, _ = detect_in_image(rgb)
    assert mask[:, :890].all()
    assert not mask[:, 920:].any()


@requires_public_data
def test_detect_tissue_keeps_air_spaces_but_not_scale_bar_in_real_lung():
    mask, _ = detect_in_file(PUBLIC_DATA_DIRECTORY / "slides/lung-section.jpg", 1.82)
    assert mask[150:1000, 3400:3650].all()
    assert not mask[:, :2900].any()
    assert not mask[:, 4700:].any()


@requires_public_data
def test_detect_tissue_keeps_labeled_pixels_of_real_fields():
    retained_count = 0
    labeled_count = 0
    for image_path in (PUBLIC_DATA_DIRECTORY / "lung/train/images").iterdir():
        mask_path = image_path.parents[1] / "masks" / f"{image_path.stem}.png"
        is_labeled = cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE) > 0
        mask, _ = detect_in_file(image_path)
        retained_count += (mask & is_labeled).sum()
        labeled_count += is_labeled.sum()
    assert retained_count / labeled_count > 0.999


@requires_public_data
def test_detect_tissue_keeps_real_underexposed_fields():
    image_paths = sorted((PUBLIC_DATA_DIRECTORY / "nuclei/train/images").iterdir())[::12]
    assert np.mean([detect_in_file(path, 0.2)[0].mean() for path in image_paths]) > 0.98


@requires_public_data
def test_detect_tissue_rejects_bright_composite_of_real_fluorescence(detect_in_image):
    channels = tifffile.imread(next((PUBLIC_DATA_DIRECTORY / "slides").glob("FIHC4*")))[:3]
    rgb = np.dstack([255 * channel / np.percentile(channel, 99.5) for channel in channels])
    with pytest.raises(SlideError, match="fluorescence"):
        detect_in_image(rgb, 0.5)
