import pytest

import acinus
from acinus.errors import AcinusError


def test_demo_labels_every_output_as_synthetic(tmp_path):
    demo = acinus.demo(tmp_path / "demo", minutes=0.1)
    assert demo.model.card.synthetic
    assert demo.model.card.validation.held_out == "animals"
    area_rows = demo.study.areas()
    assert {row["slide"] for row in area_rows} == set(demo.drawn_shares)
    for row in area_rows:
        assert all("synthetic" in row[column] for column in ("slide", "analysis", "class"))


def test_demo_rejects_non_empty_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("existing file")
    with pytest.raises(AcinusError, match="not an empty folder"):
        acinus.demo(tmp_path)
