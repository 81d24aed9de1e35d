"""Sample unlabeled H&E patches into one ZIP archive of WebP images per slide or image set."""

import argparse
import csv
import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks.atlas import DeepZoomSlide
from scripts.pretrain_encoder.corpus import PATCH_SIZE_PX

type Pixels = NDArray[np.uint8]

SOURCES_PATH = Path(__file__).with_name("sources.csv")
WEBP_QUALITY = 72
OVERVIEW_UM_PER_PX = 16
# Training zooms by 0.75 to 1.33, which extends this range to about 0.5 to 2.
MIN_UM_PER_PX = 0.6
MAX_UM_PER_PX = 1.6
TISSUE_TRANSMITTANCE = 0.9
LUNG_PATCHES_PER_IMAGE = 2
NUCLEI_TILES_PER_SIDE = 3


def estimate_white_point(rgb: Pixels) -> NDArray[np.float64]:
    """Return the median color of the brightest pixels, ignoring saturated padding if glass is darker."""
    pixels = rgb.reshape(-1, 3)
    brightness = pixels.min(axis=1)
    is_background = (brightness > 215) & (brightness < 253) & (np.ptp(pixels, axis=1) < 8)
    if is_background.mean() < 0.1:
        is_background = brightness >= np.percentile(brightness, 99)
    return np.asarray(np.median(pixels[is_background], axis=0))


def apply_white_point(rgb: Pixels, white_point: NDArray[np.float64]) -> Image.Image:
    """Return transmittance times 255, clipped at `white_point` as inference clips it."""
    lookup_table = np.minimum(np.arange(256) * 255 / white_point[:, None], 255).round().astype(int)
    return Image.fromarray(rgb).point(lookup_table.ravel().tolist())


def select_downsample(slide_um_per_px: float, target_um_per_px: float) -> int:
    """Return the pyramid level's downsample that is nearest to `target_um_per_px`."""
    return 1 << max(0, round(math.log2(target_um_per_px / slide_um_per_px)))


def sample_slide_patches(
    slide: DeepZoomSlide, um_per_px: float, patch_count: int, rng: np.random.Generator
) -> Iterator[Image.Image]:
    """Yield patches centered on random tissue pixels, so that edges, fat and lumina are included."""
    overview_downsample = select_downsample(um_per_px, OVERVIEW_UM_PER_PX)
    height, width = slide.get_shape(overview_downsample)
    overview = slide.read_region(0, 0, width, height, overview_downsample)
    white_point = estimate_white_point(overview[::2, ::2])
    # Green is absorbed by both stains; the comparison with red excludes gray dust and most pen marks.
    red = overview[..., 0] / white_point[0]
    green = overview[..., 1] / white_point[1]
    centers = np.argwhere((green < TISSUE_TRANSMITTANCE) & (red > green + 0.02))
    tissue_area_um2 = len(centers) * (um_per_px * overview_downsample) ** 2
    # A small biopsy would otherwise be stored many times over.
    patch_count = min(patch_count, math.ceil(2 * tissue_area_um2 / PATCH_SIZE_PX**2))
    for center in rng.choice(centers, patch_count):
        target_um_per_px = np.clip(rng.lognormal(0, 0.35), MIN_UM_PER_PX, MAX_UM_PER_PX)
        downsample = select_downsample(um_per_px, target_um_per_px)
        origin = center * overview_downsample // downsample - PATCH_SIZE_PX // 2
        max_origin = np.maximum(np.array(slide.get_shape(downsample)) - PATCH_SIZE_PX, 0)
        y, x = np.clip(origin, 0, max_origin).tolist()
        rgb = slide.read_region(x, y, PATCH_SIZE_PX, PATCH_SIZE_PX, downsample)
        yield apply_white_point(rgb, white_point)


def sample_image_patches(paths: Sequence[Path], rng: np.random.Generator) -> Iterator[Image.Image]:
    """Yield LUNG_PATCHES_PER_IMAGE random patches of each image, at the image's own scale."""
    images = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    white_point = estimate_white_point(np.concatenate([rgb[::8, ::8].reshape(-1, 3) for rgb in images]))
    for rgb in images:
        padding = [(0, max(0, PATCH_SIZE_PX - length)) for length in rgb.shape[:2]]
        padded = np.pad(rgb, [*padding, (0, 0)], mode="reflect")
        for _ in range(LUNG_PATCHES_PER_IMAGE):
            y, x = rng.integers(np.array(padded.shape[:2]) - PATCH_SIZE_PX + 1)
            yield apply_white_point(padded[y : y + PATCH_SIZE_PX, x : x + PATCH_SIZE_PX], white_point)


def build_mosaic_patches(paths: Sequence[Path]) -> Iterator[Image.Image]:
    """Yield mosaics of consecutive 512 px camera tiles, downsampled from about 0.2 to 0.6 µm/px."""
    tile_count = NUCLEI_TILES_PER_SIDE**2
    tile_size_px = math.ceil(PATCH_SIZE_PX / NUCLEI_TILES_PER_SIDE)
    for start in range(0, len(paths) - tile_count + 1, tile_count):
        mosaic = Image.new("RGB", (PATCH_SIZE_PX, PATCH_SIZE_PX))
        for index, path in enumerate(paths[start : start + tile_count]):
            row, column = divmod(index, NUCLEI_TILES_PER_SIDE)
            tile = Image.open(path).resize((tile_size_px, tile_size_px))
            mosaic.paste(tile, (column * tile_size_px, row * tile_size_px))
        rgb = np.asarray(mosaic)
        yield apply_white_point(rgb, estimate_white_point(rgb))


def write_archive(patches: Iterable[Image.Image], path: Path) -> None:
    """Write `patches` as WebP images. `path` appears only when complete."""
    partial_path = path.with_suffix(".partial")
    with zipfile.ZipFile(partial_path, "w") as archive:
        for index, patch in enumerate(patches):
            buffer = io.BytesIO()
            patch.save(buffer, "WEBP", quality=WEBP_QUALITY, method=1)
            archive.writestr(f"{index:04}.webp", buffer.getvalue())
    partial_path.replace(path)


def write_slide_archive(source: dict[str, str], repository: Path, output_directory: Path) -> None:
    """Sample the slide that `source`, a row of sources.csv, describes from the clone at `repository`."""
    name = f"{Path(source['repository']).name}_{source['stem']}"
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    with DeepZoomSlide(repository, source["stem"]) as slide:
        patches = sample_slide_patches(slide, float(source["um_per_px"]), int(source["max_patch_count"]), rng)
        write_archive(patches, output_directory / f"{name}.zip")


def write_image_set_archives(data_directory: Path, output_directory: Path) -> None:
    """Sample the training images of WSSS4LUAD (`lung`) and NuInsSeg (`nuclei`) in `data_directory`."""
    lung_paths = sorted((data_directory / "lung/train/images").iterdir())
    write_archive(sample_image_patches(lung_paths, np.random.default_rng(0)), output_directory / "lung.zip")
    nuclei_paths = sorted((data_directory / "nuclei/train/images").iterdir())
    write_archive(build_mosaic_patches(nuclei_paths), output_directory / "nuclei.zip")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones_directory", type=Path, help="holds OWNER/NAME for each row of sources.csv")
    parser.add_argument("data_directory", type=Path, help="holds lung/train and nuclei/train")
    parser.add_argument("output_directory", type=Path)
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    write_image_set_archives(options.data_directory, options.output_directory)
    with SOURCES_PATH.open(newline="", encoding="utf-8") as file:
        for source in csv.DictReader(file):
            repository = options.clones_directory / source["repository"]
            write_slide_archive(source, repository, options.output_directory)


if __name__ == "__main__":
    main()
