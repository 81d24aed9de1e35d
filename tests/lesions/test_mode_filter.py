from hypothesis import given
from hypothesis import strategies as st

from acinus.lesions import smooth_lesion_classes
from acinus.recipes import load_recipe
from acinus.recipes.options import apply_lesion_options
from tests.lesions import oracle
from tests.lesions.class_maps import GRADE_VALUES, make_random_class_map


@given(st.integers(0, 99), st.sampled_from([1, 4, 40, 140]))
def test_smooth_lesion_classes_takes_mode_of_tumor_pixels_only(seed, radius_px):
    labels = make_random_class_map(seed, (300, 290), 1, 0.95 if radius_px > 100 else 0.5)
    recipe = apply_lesion_options(load_recipe("mouse-lung"), {"smoothing_um": 2 * radius_px})
    expected = oracle.apply_mode_filter(labels, GRADE_VALUES, radius_px)
    assert (smooth_lesion_classes(labels, recipe, 1.0) == expected).all()
