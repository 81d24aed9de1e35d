import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acinus.datasets.holdout_split import choose_held_out_groups, split_labeled_tiles
from acinus.datasets.label_index import sum_class_pixel_counts
from acinus.errors import AnnotationError
from tests.training.synthetic_datasets import (
    BLOCK_ANNOTATIONS,
    PINK_ANNOTATION,
    PURPLE_ANNOTATION,
    build_block_label_index,
)


def get_slide_indices(tiles):
    return {tile.slide_index for tile in tiles}


@given(st.integers(0, 999), st.integers(3, 40))
def test_choose_held_out_groups_puts_rare_class_on_both_sides(seed, group_count):
    rng = np.random.default_rng(seed)
    counts = rng.integers(50, 100, (group_count, 3)).astype(float)
    counts[2:, 2] = 0
    held_out_counts = counts[choose_held_out_groups(counts, rng)].sum(axis=0)
    assert (held_out_counts > 0).all()
    assert (held_out_counts < counts.sum(axis=0)).all()


@pytest.mark.parametrize("seed", range(3))
def test_split_labeled_tiles_holds_out_whole_animals(tmp_path, seed):
    animals = ["m1", "M2", "m3", "M1 ", "m2", "m3"]
    label_index = build_block_label_index(tmp_path, dict.fromkeys("abcdef", BLOCK_ANNOTATIONS), animals)
    split = split_labeled_tiles(label_index, np.random.default_rng(seed))
    assert split.unit == "animals"
    assert get_slide_indices(split.held_out_tiles) in ({0, 3}, {1, 4}, {2, 5})
    assert not get_slide_indices(split.held_out_tiles) & get_slide_indices(split.training_tiles)


def test_split_labeled_tiles_falls_back_to_slides_if_each_class_has_one_animal(tmp_path):
    annotations_by_slide = dict.fromkeys("ab", (PINK_ANNOTATION,)) | dict.fromkeys("cd", (PURPLE_ANNOTATION,))
    label_index = build_block_label_index(tmp_path, annotations_by_slide, ["wt", "wt", "ko", "ko"])
    split = split_labeled_tiles(label_index, np.random.default_rng(0))
    assert split.unit == "slides"
    assert len(get_slide_indices(split.held_out_tiles)) == 2


def test_split_labeled_tiles_falls_back_to_regions_with_one_slide(tmp_path):
    label_index = build_block_label_index(tmp_path, {"a": BLOCK_ANNOTATIONS})
    split = split_labeled_tiles(label_index, np.random.default_rng(0))
    assert split.unit == "regions"
    all_tiles = [*split.training_tiles, *split.held_out_tiles]
    assert sum_class_pixel_counts(all_tiles).tolist() == [280 * 350, 120 * 350]
    assert sum_class_pixel_counts(split.held_out_tiles).all()


def test_split_labeled_tiles_rejects_slide_without_animal_if_others_have_one(tmp_path):
    with pytest.raises(AnnotationError, match=r"no animal or patient is given for b\.tif"):
        label_index = build_block_label_index(tmp_path, dict.fromkeys("ab", BLOCK_ANNOTATIONS), ["m1", ""])
        split_labeled_tiles(label_index, np.random.default_rng(0))
