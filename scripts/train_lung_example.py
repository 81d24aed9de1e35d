"""Train the bundled `lung-example` model.

Usage: python scripts/train_lung_example.py ../shared/data/lung/train
"""

import sys

import acinus
from acinus.models.store import BUNDLED_MODELS_DIRECTORY, write_model_card

STEP_COUNT = 2500
DESCRIPTION = (
    "A small example that tells tumour, stroma and normal tissue apart in human lung adenocarcinoma. "
    "It learnt from fields of WSSS4LUAD (Han et al. 2022), labelled by pathologists with a model's help."
)
LICENSE = "CC BY 4.0, as its training data; its encoder began from timm's ImageNet weights (Apache-2.0)"
CAVEATS = (
    "This is an example, made from 31 small fields of human lung cancer. On other organs, or on mouse "
    "tissue, its classes mean nothing: train your own model before you report a number.",
    "It saw no labelled air space or airway and little normal lung, and its data's scale of 1 µm/px is an "
    "estimate.",
)


def main(data_directory: str) -> None:
    """Train on `data_directory`, replace the bundled model, and add its description to its card."""
    output_directory = BUNDLED_MODELS_DIRECTORY / "lung-example"
    model = acinus.train(
        data_directory, output_directory, mpp=1, steps=STEP_COUNT, device="cpu", overwrite=True
    )
    changes = {"description": DESCRIPTION, "license": LICENSE, "caveats": (*CAVEATS, *model.card.caveats)}
    write_model_card(model.folder, model.card.model_copy(update=changes))


if __name__ == "__main__":
    main(*sys.argv[1:])
