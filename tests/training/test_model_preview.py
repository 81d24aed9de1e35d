"""Previewing the class map of a stored model."""

import acinus
from acinus.slides import SlideInput
from acinus.training.preview import SegmentationPreviewer
from tests.helpers import read_result_layer


def test_preview_model_matches_analyze(tmp_path, block_slide, color_model):
    model = acinus.load_model(color_model)
    preview = SegmentationPreviewer().preview_model(
        model, SlideInput(block_slide), acinus.Box(0, 0, 800, 600)
    )
    acinus.analyze(block_slide, model, tmp_path / "study")
    assert preview.is_complete
    assert preview.labels.any()
    assert (preview.labels == read_result_layer(tmp_path / "study", "blocks")).all()
