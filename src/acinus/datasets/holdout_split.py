"""Selection of the held-out labels: whole animals if possible, otherwise slides, otherwise regions."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from acinus.datasets.label_index import (
    LabeledTile,
    LabelIndex,
    subdivide_labeled_tiles,
    sum_class_pixel_counts,
)
from acinus.errors import AnnotationError
from acinus.geometry import Array
from acinus.models.metrics import HoldoutUnit
from acinus.slides import SlideInput
from acinus.utils.names import normalize_cell_value

# Fractions of each class's labeled pixels.
HELD_OUT_FRACTION = 0.15
MAX_HELD_OUT_FRACTION = 0.75
MIN_EVALUATED_FRACTION = 0.01
SPLIT_TRIAL_COUNT = 300
MAX_LISTED_SLIDES = 8


@dataclass(frozen=True)
class TileSplit:
    """The tiles for training and for evaluation. `unit` is None if nothing could be held out."""

    unit: HoldoutUnit | None
    training_tiles: Sequence[LabeledTile]
    held_out_tiles: Sequence[LabeledTile]


def get_animal_keys(slide_inputs: Sequence[SlideInput]) -> list[str] | None:
    """Return the key of each slide's animal group, or None if no slide names an animal.

    Raises:
        AnnotationError: If only some slides name an animal.
    """
    unnamed_slides = [slide.path.name for slide in slide_inputs if slide.animal is None]
    if unnamed_slides and len(unnamed_slides) < len(slide_inputs):
        slide_names = ", ".join(unnamed_slides[:MAX_LISTED_SLIDES])
        raise AnnotationError(f"no animal or patient is given for {slide_names}, but one is for others")
    if unnamed_slides:
        return None
    group_key_by_animal = group_animals_by_shared_slides(slide_inputs)
    return [group_key_by_animal[normalize_cell_value(str(slide.animal))] for slide in slide_inputs]


def group_animals_by_shared_slides(slide_inputs: Sequence[SlideInput]) -> dict[str, str]:
    """Map each animal to a group key. Animals that share a slide share a key, and are held out together."""
    group_by_animal: dict[str, set[str]] = {}
    for slide in slide_inputs:
        animals = {normalize_cell_value(str(animal)) for animal in (slide.animal, *slide.other_animals)}
        merged_group = animals.union(*(group_by_animal.get(animal, ()) for animal in animals))
        group_by_animal |= dict.fromkeys(merged_group, merged_group)
    return {animal: min(group) for animal, group in group_by_animal.items()}


def split_labeled_tiles(label_index: LabelIndex, rng: np.random.Generator) -> TileSplit:
    """Hold out the largest type of unit that leaves training labels for every class."""
    tiles = label_index.tiles
    animal_keys = get_animal_keys([slide.slide_input for slide in label_index.examples])
    if animal_keys:
        animal_split = _split_by_group(
            "animals", tiles, [animal_keys[tile.slide_index] for tile in tiles], rng
        )
        if animal_split:
            return animal_split
    slide_split = _split_by_group("slides", tiles, [tile.slide_index for tile in tiles], rng)
    if slide_split:
        return slide_split
    # Connected regions are a more independent test than single tiles, since adjacent tiles share annotations.
    region_split = _split_by_group("regions", tiles, _label_connected_regions(tiles), rng)
    if region_split and sum_class_pixel_counts(region_split.held_out_tiles).all():
        return region_split
    small_tiles = subdivide_labeled_tiles(label_index)
    return _split_by_group("regions", small_tiles, range(len(small_tiles)), rng) or TileSplit(None, tiles, [])


def transfer_slide_split(split: TileSplit, label_index: LabelIndex) -> TileSplit:
    """Apply a split by slides or animals to another index of the same slides, such as at another scale."""
    held_out_slides = {tile.slide_index for tile in split.held_out_tiles}
    training_tiles = [tile for tile in label_index.tiles if tile.slide_index not in held_out_slides]
    held_out_tiles = [tile for tile in label_index.tiles if tile.slide_index in held_out_slides]
    return TileSplit(split.unit, training_tiles, held_out_tiles)


def choose_held_out_groups(
    counts: Array, rng: np.random.Generator, target_fraction: float = HELD_OUT_FRACTION
) -> Array:
    """Choose the groups to hold out, as the best of SPLIT_TRIAL_COUNT random orders.

    The best choice evaluates the most classes, each with a held-out fraction nearest to the target.

    Args:
        counts: The amount of labels, with a row for each group and a column for each class.
        rng: The source of the random orders.
        target_fraction: The fraction of each class to hold out.

    Returns:
        Row indices of `counts`. Empty if every choice holds out over MAX_HELD_OUT_FRACTION of some class.
    """
    fractions = counts / counts.sum(axis=0)
    best_indices = np.array([], np.intp)
    best_cost = np.inf
    for _ in range(SPLIT_TRIAL_COUNT):
        order = rng.permutation(len(fractions))
        # Row i holds out the first i + 1 groups of this order.
        held_out_fractions = fractions[order].cumsum(axis=0)
        deviations = np.abs(held_out_fractions - target_fraction)
        costs = (deviations + (held_out_fractions < MIN_EVALUATED_FRACTION)).sum(axis=1)
        costs[(held_out_fractions > MAX_HELD_OUT_FRACTION).any(axis=1)] = np.inf
        if costs.min() < best_cost:
            best_indices = order[: costs.argmin() + 1]
            best_cost = costs.min()
    return best_indices


def _split_by_group(
    unit: HoldoutUnit, tiles: Sequence[LabeledTile], group_keys: Sequence[Hashable], rng: np.random.Generator
) -> TileSplit | None:
    """Hold out whole groups, given each tile's group key. Returns None if no group can be held out."""
    counts_by_group: dict[Hashable, Array] = defaultdict(lambda: np.zeros(len(tiles[0].class_pixel_counts)))
    for tile, key in zip(tiles, group_keys, strict=True):
        counts_by_group[key] += tile.class_pixel_counts
    unique_keys = list(counts_by_group)
    counts = np.array(list(counts_by_group.values()))
    held_out_keys = {unique_keys[index] for index in choose_held_out_groups(counts, rng)}
    if not held_out_keys:
        return None
    training_tiles = [tile for tile, key in zip(tiles, group_keys, strict=True) if key not in held_out_keys]
    held_out_tiles = [tile for tile, key in zip(tiles, group_keys, strict=True) if key in held_out_keys]
    return TileSplit(unit, training_tiles, held_out_tiles)


def _label_connected_regions(tiles: Sequence[LabeledTile]) -> list[tuple[int, int]]:
    """Return, for each tile, its slide index and the index of its region of touching tiles on that slide."""
    region_by_tile_index = {}
    for slide_index in {tile.slide_index for tile in tiles}:
        tile_indices = [index for index, tile in enumerate(tiles) if tile.slide_index == slide_index]
        squares = [shapely.box(*tiles[index].box.expand(1).edges) for index in tile_indices]
        region_tree = shapely.STRtree(shapely.get_parts(shapely.union_all(squares)))
        for square_index, region_index in region_tree.query(squares, "intersects").T:
            region_by_tile_index[tile_indices[square_index]] = (slide_index, int(region_index))
    return [region_by_tile_index[index] for index in range(len(tiles))]
