"""Loading patch datasets and extracting their patches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import acinus
from acinus.datasets.patch_extraction import PatchExtractor
from acinus.datasets.patches import load_patch_dataset, load_patch_directory
from acinus.progress import Progress
from tests.datasets.synthetic_patches import write_patches
from tests.helpers import PINK_RGB, PURPLE_RGB, make_random_texture, write_patch_model, write_tiff


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(20, 90), st.integers(20, 90), st.sampled_from([1, 4]))
def test_patch_extractor_matches_brute_force_selection(tmp_path_factory, seed, height, width, overlap):
    directory = tmp_path_factory.mktemp("patches")
    rgb = make_random_texture(height, width, seed)
    mask = np.minimum(make_random_texture(height, width, seed, 25)[..., 0] // 80, 2)
    mask[0, :2] = 1, 2
    for name, pixels in (("images", rgb), ("masks", mask)):
        (directory / name).mkdir()
        Image.fromarray(pixels).save(directory / name / "a.png")
    (directory / "classes.csv").write_text("value,name\n1,a\n2,b\n")
    expected = []
    for top in range(0, height - 15, 16 // overlap):
        for left in range(0, width - 15, 16 // overlap):
            counts = np.bincount(mask[top : top + 16, left : left + 16].ravel(), minlength=3)[1:]
            if counts.sum() >= 128 and counts.max() >= 0.8 * counts.sum():
                expected.append((top, left, counts.argmax()))

    sources = load_patch_dataset(directory, 1, Progress()).sources
    patches = list(PatchExtractor(sources, {"a": 1, "b": 2}, 1, 16, overlap, Progress()).iter_patches())

    assert [(location.top, location.left, location.label) for location, _ in patches] == expected
    for location, pixels in patches:
        assert (pixels == rgb[location.top : location.top + 16, location.left : location.left + 16]).all()


def test_evaluate_rescales_patches_and_reports_unreadable_files(tmp_path, caplog):
    for class_name, color in (("pink", PINK_RGB), ("purple", PURPLE_RGB)):
        directory = tmp_path / "data" / class_name
        directory.mkdir(parents=True)
        for zoom in (1, 2, 4):
            write_tiff(
                directory / f"{zoom}.tif", np.full((32 * zoom, 32 * zoom, 3), color, np.uint8), 1 / zoom
            )
    (directory / "broken.png").write_bytes(b"\x89PNG and no more")
    write_tiff(directory / "small.tif", np.full((20, 20, 3), PURPLE_RGB, np.uint8))
    metrics = acinus.evaluate(write_patch_model(tmp_path / "model"), tmp_path / "data")
    assert (metrics.count, metrics.balanced_accuracy, metrics.by) == (6, 1, "images")
    assert "broken.png" in metrics.unreadable[0]
    assert "small.tif: is 20 µm across" in metrics.unreadable[1]
    assert "broken.png" in caplog.text


@pytest.fixture
def split_directory(tmp_path):
    write_patches(tmp_path / "data/train", [0, 1], 1)
    write_patches(tmp_path / "data/test", [2], 1)
    return tmp_path / "data"


def test_load_patch_dataset_follows_links_and_skips_empty_directories(split_directory, tmp_path):
    (split_directory / "notes").mkdir()
    (split_directory / "test/plain/p7").symlink_to(write_patches(tmp_path / "linked", [7], 1) / "plain/p7")
    dataset = load_patch_dataset(split_directory, 1, Progress())
    assert [annotation_class.name for annotation_class in dataset.classes] == ["plain", "spotted"]
    assert {source.slide_input.animal for source in dataset.sources} == {"p0", "p1", "p2", "p7"}


def test_load_patch_dataset_rejects_unknown_split_directory(split_directory):
    (split_directory / "test").rename(split_directory / "test_set")
    with pytest.raises(acinus.AcinusError, match="test_set is not train, validation or test"):
        load_patch_dataset(split_directory, 1, Progress())


def test_load_patch_directory_ignores_mask_dataset(split_directory):
    (split_directory / "train/plain").rename(split_directory / "train/masks")
    (split_directory / "train/classes.csv").write_text("value,name\n1,a\n")
    assert load_patch_directory(split_directory, 1, Progress()) is None
