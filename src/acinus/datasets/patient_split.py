"""A persistent split of patients into training, validation and test sets."""

import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from acinus.datasets.holdout_split import (
    choose_held_out_groups,
    get_animal_keys,
    group_animals_by_shared_slides,
)
from acinus.datasets.patches import (
    SPLIT_BY_ALIAS,
    TEST_SPLIT,
    TRAIN_SPLIT,
    VALIDATION_SPLIT,
    PatchDataset,
    PatchSource,
)
from acinus.errors import SheetError, TrainingError
from acinus.geometry import Array
from acinus.progress import Progress
from acinus.slides.discovery import SAMPLE_SHEET_COLUMNS, get_slide_stem
from acinus.tables.reader import SheetRow, find_sheet, read_sheet
from acinus.tables.writer import Table, write_table_csv
from acinus.utils.names import normalize_cell_value, normalize_name

SPLITS_USED_FILE = "splits-used.csv"
CHOSEN_BY_ACINUS = "acinus"
CHOSEN_BY_USER = "you"
SPLIT_COLUMN_ALIASES = {
    "patient": (*SAMPLE_SHEET_COLUMNS["animal"], *SAMPLE_SHEET_COLUMNS["slide"]),
    "split": ("split",),
    "chosen_by": ("chosen_by",),
}
# Each fraction is of the patients that remain at that point, which gives 60/20/20.
SPLIT_FRACTIONS = {TEST_SPLIT: 0.2, VALIDATION_SPLIT: 0.25}


class _SplitAssignment(NamedTuple):
    """A patient's split, and the image or sheet row that specifies it."""

    patient: str
    split: str
    location: str


def get_patient_keys(sources: Sequence[PatchSource]) -> tuple[list[str], bool]:
    """Return each source's patient key and True or, if no patient is named, its name's key and False."""
    patient_keys = get_animal_keys([source.slide_input for source in sources])
    if patient_keys:
        return patient_keys, True
    return [normalize_cell_value(source.name) for source in sources], False


@dataclass
class PatientSplits:
    """The split of each patient key, as assigned by the user, or automatically in this or an earlier run."""

    user_assigned: dict[str, str] = field(default_factory=dict)
    auto_assigned: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, dataset: PatchDataset, model_directory: Path) -> Self:
        """Read the user's splits, and the automatic ones stored with the dataset or in `model_directory`."""
        user_assigned = _read_user_splits(dataset)
        stored_splits = read_stored_splits(model_directory, only_automatic=True)
        stored_splits |= read_stored_splits(dataset.directory, only_automatic=True)
        needs_validation_split = VALIDATION_SPLIT not in user_assigned.values()
        auto_assigned = {}
        for patient, split in stored_splits.items():
            is_moved_to_validation = user_assigned.get(patient) == TRAIN_SPLIT and split == VALIDATION_SPLIT
            if patient not in user_assigned or (needs_validation_split and is_moved_to_validation):
                auto_assigned[patient] = split
        return cls(user_assigned, auto_assigned)

    @property
    def split_by_patient(self) -> dict[str, str]:
        """All assignments. An automatic one can move a user's training patient to validation."""
        return self.user_assigned | self.auto_assigned

    def assign_remaining_patients(self, patient_keys: Array, labels: Array) -> None:
        """Assign a split to each patient without one, with every class in every split if possible.

        The seed is fixed, so that the same dataset always gets the same split.

        Args:
            patient_keys: The patient of each patch.
            labels: The 0-based class index of each patch.
        """
        patients, patient_indices = np.unique(patient_keys, return_inverse=True)
        patch_counts = np.zeros((len(patients), labels.max() + 1))
        np.add.at(patch_counts, (patient_indices, labels), 1)
        rng = np.random.default_rng(0)
        for split, fraction in SPLIT_FRACTIONS.items():
            assigned_splits = self.split_by_patient
            eligible_splits: list[str | None] = [None]
            if split == VALIDATION_SPLIT and split not in assigned_splits.values():
                # If the user gave only training and test patients, validation takes some of the former.
                eligible_splits.append(TRAIN_SPLIT)
            is_eligible = [assigned_splits.get(patient) in eligible_splits for patient in patients.tolist()]
            eligible_indices = np.flatnonzero(is_eligible)
            if not len(eligible_indices):
                continue
            eligible_counts = patch_counts[eligible_indices]
            # The square root keeps one patient with many patches from filling a split alone.
            weights = np.sqrt(eligible_counts[:, eligible_counts.any(axis=0)])
            selected_indices = eligible_indices[choose_held_out_groups(weights, rng, fraction)]
            self.auto_assigned |= dict.fromkeys(patients[selected_indices].tolist(), split)
        unassigned_patients = set(patients.tolist()) - self.split_by_patient.keys()
        self.auto_assigned |= dict.fromkeys(unassigned_patients, TRAIN_SPLIT)

    def save(self, model_directory: Path, data_directory: Path, progress: Progress) -> None:
        """Write SPLITS_USED_FILE to `model_directory`, and to `data_directory` unless that is read-only."""
        rows = [
            [patient, split, CHOSEN_BY_ACINUS if patient in self.auto_assigned else CHOSEN_BY_USER]
            for patient, split in sorted(self.split_by_patient.items())
        ]
        table = Table(list(SPLIT_COLUMN_ALIASES), rows)
        write_table_csv(model_directory / SPLITS_USED_FILE, table)
        has_changed = self.auto_assigned != read_stored_splits(data_directory, only_automatic=True)
        if has_changed and data_directory.stat().st_mode & stat.S_IWUSR:
            with suppress(OSError):
                write_table_csv(data_directory / SPLITS_USED_FILE, table)
                progress.note(f"The splits are kept in {data_directory / SPLITS_USED_FILE}")


def read_stored_splits(directory: Path, only_automatic: bool = False) -> dict[str, str]:
    """Return each patient's split from the SPLITS_USED_FILE in `directory`, if there is one."""
    path = directory / SPLITS_USED_FILE
    if not path.is_file():
        return {}
    rows = read_sheet(path, SPLIT_COLUMN_ALIASES, list(SPLIT_COLUMN_ALIASES))
    if only_automatic:
        rows = [row for row in rows if row.get_text("chosen_by") == CHOSEN_BY_ACINUS]
    return _merge_assignments(map(_parse_assignment, rows))


def _read_user_splits(dataset: PatchDataset) -> dict[str, str]:
    """Return the splits given by directory names, the sample sheet and the sheet named "splits"."""
    patient_keys, has_patients = get_patient_keys(dataset.sources)
    assignments = [
        _SplitAssignment(patient, source.split, source.name)
        for patient, source in zip(patient_keys, dataset.sources, strict=True)
        if source.split
    ]
    if dataset.sample_sheet_path:
        rows = read_sheet(dataset.sample_sheet_path, SPLIT_COLUMN_ALIASES, ["patient"])
        assignments += [_parse_assignment(row) for row in rows if row.get_text("split")]
    split_sheet_path = find_sheet(dataset.directory, "splits")
    if split_sheet_path:
        column_aliases = SPLIT_COLUMN_ALIASES | {"split": ("split", "set")}
        assignments += map(
            _parse_assignment, read_sheet(split_sheet_path, column_aliases, ["patient", "split"])
        )

    patient_by_alias = _map_file_names_to_patients(dataset.sources, patient_keys)
    if has_patients:
        patient_by_alias |= group_animals_by_shared_slides([source.slide_input for source in dataset.sources])
    split_by_patient = _merge_assignments(
        assignment._replace(patient=patient_by_alias.get(assignment.patient, assignment.patient))
        for assignment in assignments
    )
    unmatched_patients = split_by_patient.keys() - patient_keys
    unassigned_patients = set(patient_keys) - split_by_patient.keys()
    if unmatched_patients and unassigned_patients:
        raise SheetError(
            f"{split_sheet_path or dataset.sample_sheet_path}: {min(unmatched_patients)} is no patient here, "
            f"and {min(unassigned_patients)} has no split; are they the same?"
        )
    return split_by_patient


def _parse_assignment(row: SheetRow) -> _SplitAssignment:
    split = SPLIT_BY_ALIAS.get(normalize_name(row.cells["split"]))
    if split is None:
        raise SheetError(
            f"{row.location}: the split must be train, validation or test, not {row.cells['split']!r}"
        )
    return _SplitAssignment(
        normalize_cell_value(row.cells["patient"].replace("\\", "/")), split, row.location
    )


def _merge_assignments(assignments: Iterable[_SplitAssignment]) -> dict[str, str]:
    """Return each patient's split. Raises `TrainingError` if two assignments conflict."""
    first_by_patient: dict[str, _SplitAssignment] = {}
    for assignment in assignments:
        first = first_by_patient.setdefault(assignment.patient, assignment)
        if first.split != assignment.split:
            raise TrainingError(
                f"patient {assignment.patient} is in two splits: {first.split} ({first.location}) "
                f"and {assignment.split} ({assignment.location})"
            )
    return {patient: assignment.split for patient, assignment in first_by_patient.items()}


def _map_file_names_to_patients(
    sources: Sequence[PatchSource], patient_keys: Sequence[str]
) -> dict[str, str]:
    """Map each normalized path, file name or stem that identifies exactly one patient to that patient."""
    patients_by_alias = defaultdict(set)
    for patient, source in zip(patient_keys, sources, strict=True):
        path = source.slide_input.path
        for alias in (source.name, f"{path.parent.name}/{path.name}", path.name, get_slide_stem(path)):
            patients_by_alias[normalize_cell_value(alias)].add(patient)
    return {alias: patients.pop() for alias, patients in patients_by_alias.items() if len(patients) == 1}
