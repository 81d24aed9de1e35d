import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from acinus import Box, open_slide
from acinus.errors import SlideError
from acinus.slides.backends import registry
from acinus.slides.backends.base import PyramidLevel, SlideBackend
from acinus.slides.backends.registry import SLIDE_FORMATS, SlideFormat, match_signature
from tests.helpers import make_random_texture

RGB = make_random_texture(60, 80)


class NumpyBackend(SlideBackend):
    """The least that a backend must implement."""

    format = "npy"

    def __init__(self, path, keep_palette_indices):
        self.pixels = np.load(path)
        self.levels = [PyramidLevel(Box.from_array(self.pixels), 32, 32)]

    def read_region(self, level, box):
        return self.pixels[box.to_slices(self.levels[level].bounds)]


def test_open_slide_reads_format_added_as_one_row(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "acinus.slides.backends.npy", sys.modules[__name__])
    row = SlideFormat("NumPy", match_signature(rb"\x93NUMPY"), "npy:NumpyBackend", (".npy",))
    monkeypatch.setattr(registry, "SLIDE_FORMATS", (*SLIDE_FORMATS, row))
    np.save(tmp_path / "a.npy", RGB)
    with open_slide(tmp_path / "a.npy", 1) as slide:
        assert np.array_equal(slide.read(slide.full_bounds, 1), RGB)


def test_slide_formats_name_existing_backends():
    assert all(callable(row.import_backend()) for row in SLIDE_FORMATS if isinstance(row, SlideFormat))


def test_registry_import_loads_no_format_library():
    script = "import sys, acinus.slides.backends.registry; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"czifile", "h5py", "openslide", "tifffile", "wsidicom", "zarr"}.isdisjoint(module_names)


@pytest.mark.parametrize(
    ("name", "content_format", "advice"),
    [("a.vsi", "TIFF", "bfconvert"), ("a.isyntax", "PPM", "isyntax2raw"), ("a.mrxs", "JPEG", "Slidedat.ini")],
)
def test_open_slide_gives_advice_for_unsupported_format(tmp_path, name, content_format, advice):
    Image.fromarray(RGB).save(tmp_path / name, content_format)
    with pytest.raises(SlideError, match=advice):
        open_slide(tmp_path / name, 1)


def test_open_slide_rejects_empty_file(tmp_path):
    (tmp_path / "a.dcm").touch()
    with pytest.raises(SlideError, match="the file is empty"):
        open_slide(tmp_path / "a.dcm")
