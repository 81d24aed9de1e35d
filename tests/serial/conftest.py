import shutil

import pytest

import acinus
from tests.helpers import write_palette_model, write_tiff
from tests.serial.synthetic_sections import HE_COLOR_BY_CLASS_NAME, HE_PALETTE, make_lung_classes


@pytest.fixture(scope="session")
def tissue_classes():
    """The tissue class of each pixel of the fixed section."""
    return make_lung_classes()


@pytest.fixture(scope="session")
def analyzed_directory(tmp_path_factory, tissue_classes):
    """A read-only directory with the slide m1_HE.tif, a model and their study."""
    directory = tmp_path_factory.mktemp("serial")
    model = write_palette_model(directory / "model", "mouse-lung", HE_COLOR_BY_CLASS_NAME)
    slide_path = write_tiff(directory / "m1_HE.tif", HE_PALETTE[tissue_classes])
    groups = ["alveoli=amylase", "grade 2,grade 3=pan-keratin"]
    acinus.analyze(slide_path, model, directory / "study", smoothing_um=0, groups=groups)
    return directory


@pytest.fixture
def fixed_path(analyzed_directory):
    """The H&E slide, at 1 µm/px."""
    return analyzed_directory / "m1_HE.tif"


@pytest.fixture
def project_directory(tmp_path, analyzed_directory):
    """A writable copy of `analyzed_directory`."""
    return shutil.copytree(analyzed_directory, tmp_path / "project")
