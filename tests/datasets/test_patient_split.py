"""Splitting the patients of a patch dataset."""

from collections import Counter

import numpy as np
import pytest

import acinus
from acinus.datasets.patches import load_patch_dataset
from acinus.datasets.patient_split import PatientSplits, get_patient_keys
from acinus.progress import Progress
from tests.datasets.synthetic_patches import write_patches


def split_patients(data_directory, model_directory=None):
    dataset = load_patch_dataset(data_directory, 1, Progress())
    patient_keys, _ = get_patient_keys(dataset.sources)
    labels = np.array([source.label == "plain" for source in dataset.sources], int)
    splits = PatientSplits.read(dataset, model_directory or data_directory)
    splits.assign_remaining_patients(np.array(patient_keys), labels)
    return splits


def test_automatic_split_is_60_20_20_and_stable_when_patients_are_added(tmp_path):
    data_directory = write_patches(tmp_path / "data", range(20), 1)
    original = split_patients(data_directory)
    original.save(tmp_path, data_directory, Progress())
    assert Counter(original.split_by_patient.values()) == {"train": 12, "validation": 4, "test": 4}

    extended = split_patients(write_patches(data_directory, range(20, 30), 1))
    assert len(extended.split_by_patient) == 30
    assert extended.split_by_patient.items() >= original.split_by_patient.items()

    (data_directory / "splits-used.csv").unlink()
    assert split_patients(data_directory, tmp_path).split_by_patient == extended.split_by_patient


def test_split_sheet_is_applied_and_not_modified(tmp_path):
    data_directory = write_patches(tmp_path / "data", range(8), 1)
    training_rows = "".join(f"p{patient};Training\n" for patient in range(2, 8))
    sheet_text = f"My splits\n\nPatient;Set\nP0;Test\np1;testing\n{training_rows}"
    (data_directory / "Splits.csv").write_text(sheet_text)
    splits = split_patients(data_directory)
    splits.save(tmp_path, data_directory, Progress())
    assert {patient for patient, split in splits.split_by_patient.items() if split == "test"} == {"p0", "p1"}
    assert set(splits.auto_assigned.values()) == {"validation"}
    assert (data_directory / "Splits.csv").read_text() == sheet_text
    assert split_patients(data_directory, tmp_path).split_by_patient == splits.split_by_patient


def test_train_rejects_patient_in_two_split_directories(tmp_path):
    write_patches(tmp_path / "data/train", range(4), 1)
    write_patches(tmp_path / "data/Test", range(3, 6), 1)
    with pytest.raises(
        acinus.AcinusError, match=r"patient p3 is in two splits: test \(Test/plain/p3/0.png\)"
    ):
        acinus.train(tmp_path / "data", tmp_path / "model", mpp=1)
    assert not (tmp_path / "model").exists()


def test_train_rejects_patient_in_two_split_rows(tmp_path):
    data_directory = write_patches(tmp_path / "data", range(3), 1)
    (data_directory / "splits.csv").write_text("patient,split\np1,train\np2,test\nP1,test\n")
    with pytest.raises(acinus.AcinusError, match="patient p1 is in two splits"):
        acinus.train(data_directory, tmp_path / "model", mpp=1)
    assert not (tmp_path / "model").exists()


def test_sample_sheet_assigns_splits(tmp_path):
    data_directory = write_patches(tmp_path / "data", range(6), 1)
    (data_directory / "samples.csv").write_text("slide,Split\nplain/p4/0.png,test\nplain/p5/0.png,\n")
    assert split_patients(data_directory).user_assigned == {"p4": "test"}


def test_split_sheet_with_misspelled_patient_raises(tmp_path):
    data_directory = write_patches(tmp_path / "data", range(6), 1)
    (data_directory / "splits.csv").write_text("patient,split\np01,test\n")
    with pytest.raises(acinus.AcinusError, match="p01 is no patient here, and p0 has no split"):
        split_patients(data_directory)
