import numpy as np
import pytest
import shapely

from acinus.datasets.segmentation import load_annotated_dataset
from acinus.progress import Progress
from acinus.recipes import load_recipe, resolve_recipe_classes
from acinus.synthetic import write_synthetic_slide
from acinus.synthetic.section_generator import SYNTHETIC_CLASS_NAMES
from acinus.training.preview import SegmentationPreviewer
from tests.helpers import write_annotations
from tests.training.synthetic_datasets import EXCLUDED_EDGES_PX


@pytest.fixture(scope="session")
def sparse_dataset(tmp_path_factory, synthetic_section):
    """A synthetic slide with 25 small dots of each class, and an excluded square."""
    directory = tmp_path_factory.mktemp("sparse")
    write_synthetic_slide(directory / "synthetic.tif", synthetic_section.rgb, synthetic_section.um_per_px)
    rng = np.random.default_rng(0)
    dots = []
    for label, name in enumerate(SYNTHETIC_CLASS_NAMES, 1):
        for y, x in rng.choice(np.argwhere(synthetic_section.labels == label), 25):
            dots.append((name, shapely.Point(x, y).buffer(6)))
    write_annotations(directory / "synthetic.geojson", *dots, ("Exclude", shapely.box(*EXCLUDED_EDGES_PX)))
    return load_annotated_dataset(directory, None, Progress())


@pytest.fixture(scope="session")
def sparse_recipe(sparse_dataset):
    return resolve_recipe_classes(load_recipe("tissue"), sparse_dataset.classes)


@pytest.fixture(scope="session")
def previewer():
    """A previewer that the tests share, so that its encoder is loaded once."""
    return SegmentationPreviewer()
