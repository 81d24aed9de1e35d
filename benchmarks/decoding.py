"""The lower bound on analysis time: decoding a slide's full-resolution tiles that contain tissue."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from common import THREAD_COUNT

from acinus.geometry import Box
from acinus.slides import LabelImage
from acinus.study.file_names import CLASS_MAP_FILE

CLASS_MAP_DOWNSAMPLE = 16


def time_in_threads[T](function: Callable[[T], object], arguments: Sequence[T]) -> float:
    """Return the seconds taken to call `function` on every argument, on `THREAD_COUNT` threads."""

    def process_partition(partition_index: int) -> None:
        for argument in arguments[partition_index::THREAD_COUNT]:
            function(argument)

    start_time = time.perf_counter()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        list(pool.map(process_partition, range(THREAD_COUNT)))
    return time.perf_counter() - start_time


def find_tissue_segments(page: tifffile.TiffPage, class_map_path: Path) -> list[int]:
    """Return the indices of the tiles or strips of `page` that have a class in the slide's class map."""
    with LabelImage(class_map_path) as class_map:
        height, width = class_map.bounds.scale(1 / CLASS_MAP_DOWNSAMPLE).shape
        labels = class_map.read_region(Box.from_size(width, height), CLASS_MAP_DOWNSAMPLE, use_pyramid=True)
    y, x = np.nonzero(labels)
    rows = y * page.imagelength // (height * page.chunks[0])
    columns = x * page.imagewidth // (width * page.chunks[1])
    return np.unique(rows * page.chunked[1] + columns).tolist()


def time_decoding(slide_path: Path, study_directory: Path) -> float:
    """Return the seconds that imagecodecs takes to read and decode the slide's tissue.

    Args:
        slide_path: A TIFF slide, or else a JPEG file or a directory of them, which are decoded whole.
        study_directory: A study with one analysis of the slide, whose class map locates the tissue.
    """
    if slide_path.is_dir() or slide_path.suffix == ".jpg":
        image_paths = list(slide_path.iterdir()) if slide_path.is_dir() else [slide_path]
        return time_in_threads(lambda path: imagecodecs.jpeg8_decode(path.read_bytes()), image_paths)
    (class_map_path,) = (study_directory / slide_path.stem).glob(f"*/{CLASS_MAP_FILE}")
    with tifffile.TiffFile(slide_path) as tiff:
        page = tiff.pages.first
        file = tiff.filehandle
        file.set_lock(True)
        decode = page.decode

        def decode_segment(index: int) -> None:
            with file.lock:
                file.seek(page.dataoffsets[index])
                data = file.read(page.databytecounts[index])
            decode(data, index, jpegtables=page.jpegtables)

        return time_in_threads(decode_segment, find_tissue_segments(page, class_map_path))
