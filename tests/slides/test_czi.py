from concurrent.futures import ThreadPoolExecutor

import czifile
import numpy as np
import pytest

from acinus import Box, open_slide
from acinus.errors import SlideError
from acinus.slides.backends import czi
from acinus.slides.resampling import downsample_by_averaging
from tests.helpers import make_random_texture
from tests.slides import writers

RGB = make_random_texture(768, 1024, grain_px=48)


@pytest.fixture
def decoded_entries(monkeypatch):
    """The directory entry of each sub-block that czifile has decoded."""
    entries = []
    decode = czifile.CziSubBlockSegmentData.data

    def record_decode(segment, **options):
        entries.append(segment.directory_entry)
        return decode(segment, **options)

    monkeypatch.setattr(czifile.CziSubBlockSegmentData, "data", record_decode)
    return entries


@pytest.mark.parametrize("compression", writers.CZI_COMPRESSIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_czi_read_matches_written_pixels(tmp_path, compression, dtype):
    pixels = RGB[:300, :400].astype(dtype) * dtype(1 if dtype is np.uint8 else 251)
    path = writers.write_czi(tmp_path / "a.czi", [((-77, -5000), pixels)], 1, compression=compression)
    with open_slide(path) as slide:
        channels = [slide.read_channel(slide.full_bounds, 1, name) for name in ("red", "green", "blue")]
    assert np.array_equal(np.dstack(channels), pixels)


def test_czi_read_draws_higher_mosaic_index_on_top(tmp_path):
    subblocks = [((60, 0), RGB[200:300, :100], 1, {"M": 1}), ((0, 0), RGB[:100, :100], 1, {"M": 0})]
    with open_slide(writers.write_czi_subblocks(tmp_path / "a.czi", subblocks, 1)) as slide:
        pixels = slide.read(slide.full_bounds, 1)
    assert np.array_equal(pixels, np.hstack([RGB[:100, :60], RGB[200:300, :100]]))


def test_czi_read_channel_selects_first_time_point_and_middle_z(tmp_path):
    subblocks = [
        ((0, 0), np.full((8, 8), 100 * t + 10 * z + c, np.uint16), 1, {"C": c, "Z": z, "T": t})
        for t, z, c in np.ndindex(2, 3, 2)
    ]
    path = writers.write_czi_subblocks(tmp_path / "a.czi", subblocks, 1, channel_names=["DAPI", "Cy3"])
    with open_slide(path) as slide:
        assert slide.channels == ("DAPI", "Cy3")
        assert (slide.read_channel(slide.full_bounds, 1, "Cy3") == 11).all()


def test_czi_read_decodes_only_intersecting_subblocks(tmp_path, decoded_entries):
    with open_slide(writers.write_czi(tmp_path / "a.czi", [((0, 0), RGB)], 1, (1, 2))) as slide:
        slide.read(Box(256, 256, 512, 513), 1)
    assert [entry.mosaic_index for entry in decoded_entries] == [5, 9]


@pytest.mark.parametrize("factors", [(1, 2, 4), (1, 3, 9)])
def test_czi_overview_decodes_only_pyramid_level(tmp_path, decoded_entries, factors):
    rgb = RGB[:756, :1008]
    path = writers.write_czi(tmp_path / "a.czi", [((-31, 7), rgb)], 1, factors, side_px=64)
    with open_slide(path) as slide:
        assert np.array_equal(slide.read_overview(factors[-1]), downsample_by_averaging(rgb, factors[-1]))
    assert {max(entry.scale) for entry in decoded_entries} == {factors[-1]}


def test_czi_overview_includes_scene_without_pyramid(tmp_path):
    subblocks = [
        *writers.split_czi_scene(0, (0, 0), RGB, (1, 4)),
        *writers.split_czi_scene(1, (1200, 0), RGB[:200, :200]),
    ]
    with open_slide(writers.write_czi_subblocks(tmp_path / "a.czi", subblocks, 1)) as slide:
        pixels = slide.read_overview(4)
    assert np.abs(pixels[:50, 300:] - downsample_by_averaging(RGB[:200, :200], 4).astype(int)).max() <= 1


def test_czi_concurrent_reads_decode_each_subblock_once(tmp_path, decoded_entries):
    boxes = list(Box.from_array(RGB).iter_tiles(100))
    path = writers.write_czi(tmp_path / "a.czi", [((0, 0), RGB)], 1)
    with open_slide(path) as slide, ThreadPoolExecutor(8) as pool:
        for box, pixels in zip(boxes, pool.map(lambda box: slide.read(box, 1), boxes), strict=True):
            assert np.array_equal(pixels, RGB[box.to_slices(slide.full_bounds)])
    assert len(decoded_entries) == 12


def test_czi_cache_evicts_subblocks_above_limit(tmp_path, decoded_entries, monkeypatch):
    monkeypatch.setattr(czi, "CACHE_BYTES", 2 * 3 * writers.TILE_PX**2)
    with open_slide(writers.write_czi(tmp_path / "a.czi", [((0, 0), RGB)], 1)) as slide:
        for left in (0, 256, 0, 512, 256):
            slide.read(Box(left, 0, left + 9, 9), 1)
    assert [entry.mosaic_index for entry in decoded_entries] == [0, 1, 2, 1]


def test_czi_open_rejects_zero_filled_tail(tmp_path):
    path = writers.write_czi(tmp_path / "a.czi", [((0, 0), RGB)], 1)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(SlideError, match="corrupt or truncated"):
        open_slide(path)
