"""The report's tidy tables, written as CSV files and as one Excel workbook."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from acinus.cohort.assembly import Cohort
from acinus.cohort.comparisons import ComparisonResult
from acinus.cohort.lesion_measures import ANIMAL_INDEX_COLUMN
from acinus.cohort.lesion_tables import iterate_lesion_rows
from acinus.cohort.measures import Measure
from acinus.cohort.time_course import compute_percent_of_reference
from acinus.reporting.prism import build_prism_sheets
from acinus.tables.writer import Table, write_table_csv, write_workbook

WORKBOOK_FILE = "tables.xlsx"
PRISM_WORKBOOK_FILE = "prism.xlsx"
LESIONS_FILE = "lesions.csv"
MEASURE_COLUMNS = ("topic", "measure", "unit")
# Attributes of `HypothesisTestResult`.
TEST_STATISTIC_COLUMNS = (
    *("test", "estimate", "low", "high", "cohens_d", "d_low", "d_high"),
    *("r", "statistic", "df_effect", "df", "p"),
)
TEST_COLUMNS = (
    *MEASURE_COLUMNS,
    *("unit_of_test", "comparison", "n_reference", "n_other", "mean_reference", "mean_other"),
    *TEST_STATISTIC_COLUMNS,
    *("p_adjusted", "family_size", "note"),
    *("estimate_without_unfamiliar", "p_without_unfamiliar", "p_adjusted_without_unfamiliar"),
)
SAMPLE_COLUMNS = (
    *("slide", "section", "animal", "analysis", "organ_area_um2", "excluded_um2", "corrected"),
    *("quality", "unfamiliar_share", "artefact_share"),
)


def write_report_tables(
    directory: Path,
    cohort: Cohort,
    comparisons: Sequence[ComparisonResult],
    notices: Sequence[str],
    section_tables: Mapping[str, Table],
) -> None:
    """Write the tables that every report has, and `section_tables`, into `directory`."""
    tables = {
        "animals": build_animals_table(cohort),
        "slides": _build_slides_table(cohort),
        "tests": build_tests_table(comparisons),
        "samples": _build_samples_table(cohort),
        "notices": Table(["notice"], [[notice] for notice in notices]),
        **section_tables,
    }
    for name, table in tables.items():
        write_table_csv(directory / f"{name}.csv", table)
    write_workbook(directory / WORKBOOK_FILE, tables)
    write_workbook(directory / PRISM_WORKBOOK_FILE, build_prism_sheets(cohort))
    # This table can be very long, so it is streamed and is not in the workbook.
    if len(cohort.lesions):
        write_table_csv(directory / LESIONS_FILE, _build_lesions_table(cohort))


def build_animals_table(cohort: Cohort) -> Table:
    """Return a table with one row for each measure and animal."""
    columns = [*MEASURE_COLUMNS, "value"]
    if cohort.time_factor:
        columns.append("percent_of_reference")
    rows = []
    for measure, values in cohort.values_by_measure.items():
        value_columns = [values]
        if cohort.time_factor:
            value_columns.append(compute_percent_of_reference(cohort, values))
        for animal_index, cells in enumerate(zip(*value_columns, strict=True)):
            rows.append([*get_animal_cells(cohort, animal_index), *_get_measure_cells(measure), *cells])
    return Table(prepend_animal_columns(cohort, columns), rows)


def build_tests_table(comparisons: Sequence[ComparisonResult]) -> Table:
    """Return a table with one row for each of `comparisons`."""
    return Table.from_records(TEST_COLUMNS, map(_build_test_record, comparisons))


def prepend_animal_columns(cohort: Cohort, columns: Sequence[str]) -> list[str]:
    """Return the headings of `get_animal_cells`, followed by `columns`."""
    return ["animal", *_disambiguate_sheet_columns(cohort.design.factors, columns), *columns]


def get_animal_cells(cohort: Cohort, animal_index: int) -> list[str]:
    """Return an animal's name and its level of each factor."""
    levels = cohort.design.groups[int(cohort.group_indices[animal_index])]
    return [cohort.animals[animal_index], *levels[: len(cohort.design.factors)]]


def _disambiguate_sheet_columns(sheet_columns: Iterable[str], reserved_columns: Sequence[str]) -> list[str]:
    return [f"{name} (sheet)" if name in reserved_columns else name for name in sheet_columns]


def _get_measure_cells(measure: Measure) -> tuple[str, str, str]:
    return measure.measure_group.title, measure.name, measure.measure_group.unit


def _build_test_record(comparison: ComparisonResult) -> dict[str, object]:
    record: dict[str, object] = {
        "unit_of_test": comparison.unit_of_test,
        "comparison": comparison.label,
        "p_adjusted": comparison.p_adjusted,
        "family_size": comparison.family_size,
        "note": comparison.test_result.note,
    }
    record.update(zip(MEASURE_COLUMNS, _get_measure_cells(comparison.measure), strict=True))
    record.update(zip(("n_reference", "n_other"), comparison.sample_sizes, strict=False))
    record.update(zip(("mean_reference", "mean_other"), comparison.means, strict=False))
    record.update({name: getattr(comparison.test_result, name) for name in TEST_STATISTIC_COLUMNS})
    if repeated := comparison.in_distribution_result:
        record["estimate_without_unfamiliar"] = repeated.test_result.estimate
        record["p_without_unfamiliar"] = repeated.test_result.p
        record["p_adjusted_without_unfamiliar"] = repeated.p_adjusted
    return record


def _build_slides_table(cohort: Cohort) -> Table:
    key_cells_by_label = {}
    for result in cohort.results:
        animal_cells = get_animal_cells(cohort, cohort.get_animal_index(result))
        key_cells_by_label[result.label] = [*animal_cells, result.slide, result.key_columns["section"]]
    rows = [
        [*key_cells_by_label[label], *_get_measure_cells(measure), value]
        for measure, value_by_label in cohort.slide_values_by_measure.items()
        for label, value in value_by_label.items()
    ]
    return Table(prepend_animal_columns(cohort, ["slide", "section", *MEASURE_COLUMNS, "value"]), rows)


def _build_samples_table(cohort: Cohort) -> Table:
    rows = []
    for result in cohort.results:
        animal_index = cohort.get_animal_index(result)
        record = result.build_tissue_row() | {"animal": cohort.animals[animal_index]}
        sheet_cells = [values[animal_index] for values in cohort.sample_metadata.values()]
        rows.append([*(record[name] for name in SAMPLE_COLUMNS), *sheet_cells])
    sheet_columns = _disambiguate_sheet_columns(cohort.sample_metadata, SAMPLE_COLUMNS)
    return Table([*SAMPLE_COLUMNS, *sheet_columns], rows)


def _build_lesions_table(cohort: Cohort) -> Table:
    animal_cells = [get_animal_cells(cohort, index) for index in range(len(cohort.animals))]
    other_columns = [name for name in cohort.lesions.columns if name not in ("slide", ANIMAL_INDEX_COLUMN)]
    columns = ["slide", *other_columns]
    lesion_rows = iterate_lesion_rows(cohort.lesions, [ANIMAL_INDEX_COLUMN, *columns])
    rows = ([*animal_cells[animal_index], *cells] for animal_index, *cells in lesion_rows)
    return Table(prepend_animal_columns(cohort, columns), rows)
