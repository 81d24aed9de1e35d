import cv2
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from acinus import Box, open_slide
from acinus.errors import ScaleError, SlideError
from acinus.slides.backends.openslide_formats import OpenSlideBackend
from acinus.slides.slide import Slide
from benchmarks.aperio_copy import write_aperio
from tests.helpers import PUBLIC_DATA_DIRECTORY, make_random_texture, requires_public_data, write_tiff

PIXELS = make_random_texture(403, 517)
PYRAMID_PIXELS = make_random_texture(1203, 1510, grain_px=40)


def read_whole_slide(path, mpp=1):
    with open_slide(path, mpp) as slide:
        return slide.read(slide.bounds(mpp), mpp)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "predictor": True},
        {"tile": None, "rowsperstrip": 7},
        {"tile": None, "rowsperstrip": 403},
        {"tile": None, "compression": None},
        {"tile": None, "compression": None, "rowsperstrip": 5},
    ],
)
@pytest.mark.parametrize("layout", ["rgb", "planar", "16-bit"])
def test_read_returns_stored_pixels_for_every_tiff_layout(tmp_path, options, layout):
    pixels_by_layout = {"rgb": PIXELS, "planar": np.moveaxis(PIXELS, 2, 0), "16-bit": PIXELS * np.uint16(257)}
    options = {"tile": (64, 48), "compression": "zlib", "byteorder": ">"} | options
    options["planarconfig"] = "separate" if layout == "planar" else "contig"
    tifffile.imwrite(tmp_path / "a.tif", pixels_by_layout[layout], photometric="rgb", **options)
    assert (read_whole_slide(tmp_path / "a.tif") == PIXELS).all()


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.png", "P"), ("a.jpg", "RGB"), ("a.jpg", "CMYK")]
)
def test_read_matches_pillow_regardless_of_suffix(tmp_path, name, mode):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name)
    expected = np.asarray(Image.open(tmp_path / name).convert("RGB"))
    path = (tmp_path / name).rename(tmp_path / "Gewebe-ü.svs")
    assert (read_whole_slide(path) == expected).all()


def test_read_fills_transparent_and_outside_pixels_with_white(tmp_path):
    rgba = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    with open_slide(tmp_path / "a.png", 1) as slide:
        region = slide.read(Box(-10, 0, 50, 200), 1)
    assert (region[:100] == 255).all()
    assert (region[:, :10] == 255).all()
    assert (region[100:, 10:] == PIXELS[100:200, :50]).all()


@pytest.mark.parametrize(
    "name",
    [
        "synthetic rgb",
        "synthetic ycbcr",
        pytest.param("CMU-1-Small-Region.svs", marks=requires_public_data),
        pytest.param("tcga-cr-7395-01a-01-ts1.svs", marks=requires_public_data),
        pytest.param("N1_BB_563479_1.ndpi", marks=requires_public_data),
    ],
)
def test_direct_decoding_matches_openslide(tmp_path, name):
    path = PUBLIC_DATA_DIRECTORY / "slides" / name
    if name == "synthetic rgb":
        path = write_aperio(write_tiff(tmp_path / "a.tif", PIXELS), tmp_path / "a.svs", 0.2527)
    elif name == "synthetic ycbcr":
        path = write_tiff(tmp_path / "a.tif", PIXELS, compression="jpeg")
    with openslide.OpenSlide(path) as reference, open_slide(path, 1) as slide:
        assert not isinstance(slide._backend, OpenSlideBackend)
        width, height = (min(1500, size) for size in reference.dimensions)
        left = reference.dimensions[0] - width
        top = reference.dimensions[1] - height
        expected = np.asarray(reference.read_region((left, top), 0, (width, height)))[..., :3]
        assert (slide.read(Box(left, top, left + width, top + height), 1) == expected).all()


@pytest.fixture(scope="module", params=["direct", "openslide"])
def pyramid_slide(request, tmp_path_factory):
    path = write_tiff(tmp_path_factory.mktemp("slides") / "a.tif", PYRAMID_PIXELS, 0.5, (1, 4))
    slide = open_slide(path) if request.param == "direct" else Slide(path, OpenSlideBackend(path), None)
    with slide:
        yield slide


@given(
    st.sampled_from([0.3, 0.5, 0.62, 0.996, 1.0, 1.5, 2.0, 3.3, 8.0]),
    st.floats(0, 0.9),
    st.floats(0, 0.9),
    st.data(),
)
def test_read_region_matches_crop_of_whole_slide(pyramid_slide, um_per_px, x_fraction, y_fraction, data):
    bounds = pyramid_slide.bounds(um_per_px)
    box = Box.from_size(data.draw(st.integers(1, 200)), data.draw(st.integers(1, 200)))
    box = box.translate(int(x_fraction * bounds.width), int(y_fraction * bounds.height)) & bounds
    actual = pyramid_slide.read(box, um_per_px)
    expected = pyramid_slide.read(bounds, um_per_px)[box.to_slices(bounds)]
    assert cv2.absdiff(actual, expected).max() <= 1


@pytest.mark.parametrize("um_per_px", [0.3, 0.62, 1.0, 1.7, 2.0, 4.4])
def test_read_matches_bilinear_interpolation_at_pixel_centers(pyramid_slide, um_per_px):
    box = pyramid_slide.bounds(um_per_px).expand(-3)
    factor = um_per_px / 0.5
    y, x = (np.mgrid[box.top : box.bottom, box.left : box.right] + 0.5) * factor - 0.5
    expected = ndimage.map_coordinates(PYRAMID_PIXELS[..., 1].astype(float), [y, x], order=1)
    assert np.abs(pyramid_slide.read(box, um_per_px)[..., 1] - expected).mean() < 0.4 + 0.2 * factor


def test_read_overview_matches_single_read(pyramid_slide):
    assert (
        pyramid_slide.read_overview(0.5, workers=3) == pyramid_slide.read(pyramid_slide.bounds(0.5), 0.5)
    ).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resolution": (40000, 40000), "resolutionunit": "CENTIMETER"}, 0.25),
        ({"resolution": (50800, 50800), "resolutionunit": "INCH"}, 0.5),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "um"}}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.41, "PhysicalSizeY": 0.41}}, 0.41),
        ({"description": "Aperio Image Library\n|MPP = 0,4990", "metadata": None}, 0.499),
        ({}, None),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeY": 1, "PhysicalSizeXUnit": "pixel"}},
            None,
        ),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
        ({"resolution": (1200, 1200), "resolutionunit": "INCH"}, None),
        ({"resolution": (2e6, 2e6), "resolutionunit": "CENTIMETER"}, None),
        ({"resolution": (20000, 40000), "resolutionunit": "CENTIMETER"}, None),
    ],
)
def test_open_slide_uses_only_plausible_file_scale(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    with open_slide(tmp_path / "a.tif") as slide:
        if expected:
            assert slide.um_per_px == pytest.approx(expected)
        else:
            with pytest.raises(ScaleError, match=r"a\.tif.*`mpp`"):
                slide.bounds(1)


@pytest.mark.parametrize("mpp", [0, -1, 500, float("nan")])
def test_open_slide_rejects_implausible_mpp(block_slide, mpp):
    with pytest.raises(ScaleError, match="`mpp`") as info:
        open_slide(block_slide, mpp)
    assert info.value.parameter == "mpp"


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_read_rejects_file_truncated_at_any_length(tmp_path, name):
    path = tmp_path / name
    if name == "a.tif":
        write_tiff(path, PIXELS, levels=(1, 4), compression="jpeg")
    else:
        Image.fromarray(PIXELS).save(path)
    data = path.read_bytes()
    for length in [0, 3, 9, *np.linspace(100, len(data) - 100, 40).astype(int)]:
        path.write_bytes(data[:length])
        with pytest.raises(SlideError, match=name):
            read_whole_slide(path)


def test_read_rejects_corrupt_jpeg_tile(tmp_path):
    path = write_tiff(tmp_path / "a.tif", PIXELS, compression="jpeg")
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[6] + 1000
    data = bytearray(path.read_bytes())
    data[offset : offset + 3000] = bytes(3000)
    path.write_bytes(data)
    with pytest.raises(SlideError, match="corrupt"):
        read_whole_slide(path)
