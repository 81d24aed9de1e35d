"""Rewrite a mosaic as Aperio's scanners store slides: 240 px RGB JPEG tiles with shared tables."""

import argparse
import struct
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

import acinus
from acinus.slides import Slide

TILE_SIZE_PX = 240
DOWNSAMPLES = (1, 4, 16)
JPEG_QUALITY = 70
START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
# The markers of quantization tables and of Huffman tables.
TABLE_MARKERS = (0xDB, 0xC4)
START_OF_FRAME_MARKER = 0xC0
START_OF_SCAN_MARKER = 0xDA
MARKER_SIZE_BYTES = 2


def encode_abbreviated_jpeg(rgb: np.ndarray) -> tuple[bytes, bytes]:
    """Return a tables-only JPEG stream, and the image's stream without tables or a color space marker."""
    jpeg = imagecodecs.jpeg8_encode(rgb, JPEG_QUALITY, colorspace="RGB", outcolorspace="RGB", optimize=False)
    table_segments = b""
    frame_segment = b""
    offset = len(START_OF_IMAGE)
    while (marker := jpeg[offset + 1]) != START_OF_SCAN_MARKER:
        (segment_length,) = struct.unpack_from(">H", jpeg, offset + MARKER_SIZE_BYTES)
        segment_end = offset + MARKER_SIZE_BYTES + segment_length
        if marker in TABLE_MARKERS:
            table_segments += jpeg[offset:segment_end]
        elif marker == START_OF_FRAME_MARKER:
            frame_segment += jpeg[offset:segment_end]
        offset = segment_end
    return START_OF_IMAGE + table_segments + END_OF_IMAGE, START_OF_IMAGE + frame_segment + jpeg[offset:]


def encode_tiles(slide: Slide, downsample: int) -> Iterator[bytes]:
    """Yield the abbreviated JPEG tiles of one level of `slide`, which must be open at 1 µm/px."""
    for box in slide.bounds(downsample).iter_grid_cells(TILE_SIZE_PX):
        _, tile = encode_abbreviated_jpeg(slide.read(box, downsample))
        yield tile


def write_aperio(source_path: Path, output_path: Path, um_per_px: float) -> Path:
    """Write the slide at `source_path` as an SVS file that records `um_per_px`, and return `output_path`."""
    jpeg_tables, _ = encode_abbreviated_jpeg(np.zeros((TILE_SIZE_PX, TILE_SIZE_PX, 3), np.uint8))
    with acinus.open_slide(source_path, 1) as slide, tifffile.TiffWriter(output_path) as tiff:
        for downsample in DOWNSAMPLES:
            tiff.write(
                encode_tiles(slide, downsample),
                shape=(*slide.bounds(downsample).shape, 3),
                dtype=np.uint8,
                tile=(TILE_SIZE_PX, TILE_SIZE_PX),
                compression="jpeg",
                compressionargs={"outcolorspace": "RGB"},
                photometric="rgb",
                subsampling=(1, 1),
                jpegtables=jpeg_tables,
                description=f"Aperio Image Library\n{slide.width_px}x{slide.height_px}|MPP = {um_per_px}",
                metadata=None,
            )
    return output_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_path", type=Path, help="the mosaic to read")
    parser.add_argument("output_path", type=Path, help="the SVS file to write")
    parser.add_argument("um_per_px", type=float, help="the pixel size to record")
    options = parser.parse_args()
    write_aperio(options.source_path, options.output_path, options.um_per_px)


if __name__ == "__main__":
    main()
