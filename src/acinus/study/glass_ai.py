"""Export to the two Excel workbooks of GLASS-AI, with its column names, for scripts that read them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from acinus.recipes import LesionRule
from acinus.study.file_names import GLASS_AI_DIRECTORY
from acinus.study.index import StudyIndex
from acinus.study.reader import Study
from acinus.study.slide_result import SlideResult, TableRow
from acinus.tables.writer import Table, format_class_column_name, write_workbook
from acinus.utils.names import make_unique_name, normalize_file_name

SUMMARY_WORKBOOK_STEM = "Whole slide summary"
GLASS_AI_GRADES = (1, 2, 3, 4)
GLASS_AI_GRADING_NAMES = {"highest": "highest", "commonest": "majority"}
# The center of the first pixel is at 1 in MATLAB, and at 0.5 in QuPath and acinus.
MATLAB_PIXEL_OFFSET = 0.5


def remove_outdated_glass_ai_workbooks(
    study_directory: Path, index: StudyIndex, analysis: str, slide: str
) -> None:
    """Delete the slide workbooks that a new result in `analysis` invalidates, including its corrections'.

    `update_glass_ai_workbooks` later writes those that are missing.
    """
    for name in index.analyses:
        if analysis in (name, index.get_uncorrected_name(name)):
            _get_slide_workbook_path(study_directory, name, slide).unlink(missing_ok=True)


def update_glass_ai_workbooks(study: Study) -> None:
    """Update the workbooks of each analysis whose recipe enables them, for its first graded lesion type."""
    for name, analysis in study.index.analyses.items():
        recipe = analysis.effective_recipe
        graded_rules = [rule for rule in recipe.lesions if recipe.is_graded(rule)]
        if recipe.glass_ai_tables and graded_rules:
            _update_analysis_workbooks(study, name, graded_rules[0])


def _update_analysis_workbooks(study: Study, analysis: str, rule: LesionRule) -> None:
    results = study.get_slide_results(analysis)
    directory = study.folder / GLASS_AI_DIRECTORY / analysis
    directory.mkdir(parents=True, exist_ok=True)
    for slide in study.slides.keys() - {result.slide for result in results}:
        _get_slide_workbook_path(study.folder, analysis, slide).unlink(missing_ok=True)
    for result in results:
        path = _get_slide_workbook_path(study.folder, analysis, result.slide)
        if not path.exists():
            columns = _build_tumor_columns(_list_grades([result], rule))
            _write_single_sheet(path, columns, _iter_tumor_rows(result, rule))
    _write_single_sheet(
        directory / f"{SUMMARY_WORKBOOK_STEM}.xlsx",
        _build_summary_columns(_list_grades(results, rule)),
        (_build_summary_row(result, rule) for result in results),
    )


def _get_slide_workbook_path(study_directory: Path, analysis: str, slide: str) -> Path:
    stem = make_unique_name(slide, {normalize_file_name(SUMMARY_WORKBOOK_STEM)})
    return study_directory / GLASS_AI_DIRECTORY / analysis / f"{stem}.xlsx"


def _get_class_name_by_grade(result: SlideResult, rule: LesionRule) -> dict[int, str]:
    """Return the graded classes of `rule` that were assessed in `result`."""
    return {
        tissue_class.grade: tissue_class.name
        for tissue_class in result.recipe.get_group_classes(rule)
        if tissue_class.grade and tissue_class.name in result.areas
    }


def _list_grades(results: Sequence[SlideResult], rule: LesionRule) -> list[int]:
    """Return the grades that get columns: those of GLASS-AI, and any other that was assessed."""
    grades = set(GLASS_AI_GRADES)
    for result in results:
        grades.update(_get_class_name_by_grade(result, rule))
    return sorted(grades)


def _build_tumor_columns(grades: Sequence[int]) -> list[str]:
    return [
        "image_id",
        "tumor_id",
        "tumor_grade",
        "grade_assign_method",
        *(f"g{grade}_percentage" for grade in grades),
        *(f"g{grade}_area" for grade in grades),
        "total_tumor_area",
        "centroid_x",
        "centroid_y",
    ]


def _build_summary_columns(grades: Sequence[int]) -> list[str]:
    return [
        "image_id",
        "number_of_tumors",
        *(f"g{grade}_tumor_count" for grade in grades),
        "grade_assign_method",
        *(f"g{grade}_percentage_in_image" for grade in grades),
        *(f"g{grade}_area_in_image" for grade in grades),
        "total_tumor_area_in_image",
        "total_tissue_area_in_image",
    ]


def _iter_tumor_rows(result: SlideResult, rule: LesionRule) -> Iterator[TableRow]:
    # Maps a workbook column to the column of lesions.csv that it copies.
    source_by_column = {"tumor_id": "lesion_id", "tumor_grade": "grade", "total_tumor_area": "area_um2"}
    for grade, class_name in _get_class_name_by_grade(result, rule).items():
        source_by_column[f"g{grade}_percentage"] = format_class_column_name("share", class_name)
        source_by_column[f"g{grade}_area"] = format_class_column_name("um2", class_name)
    for lesion in result.iter_lesion_rows():
        if lesion["lesion"].removeprefix("'") == rule.name:
            yield {
                "image_id": result.slide,
                "grade_assign_method": GLASS_AI_GRADING_NAMES[rule.grading],
                "centroid_x": lesion["centroid_x_px"] + MATLAB_PIXEL_OFFSET,
                "centroid_y": lesion["centroid_y_px"] + MATLAB_PIXEL_OFFSET,
                **{column: lesion.get(source) for column, source in source_by_column.items()},
            }


def _build_summary_row(result: SlideResult, rule: LesionRule) -> TableRow:
    count_by_grade = {
        totals.grade: totals.count for totals in result.record.lesions if totals.lesion == rule.name
    }
    area_um2_by_grade = {
        grade: result.areas[name].area_um2 for grade, name in _get_class_name_by_grade(result, rule).items()
    }
    total_area_um2 = sum(area_um2_by_grade.values())
    row: TableRow = {
        "image_id": result.slide,
        "number_of_tumors": count_by_grade.get(None),
        "grade_assign_method": GLASS_AI_GRADING_NAMES[rule.grading],
        "total_tumor_area_in_image": total_area_um2 if area_um2_by_grade else None,
        "total_tissue_area_in_image": result.organ_area_um2 - result.record.cleared_um2,
    }
    for grade, area_um2 in area_um2_by_grade.items():
        row[f"g{grade}_tumor_count"] = count_by_grade.get(grade)
        row[f"g{grade}_area_in_image"] = area_um2
        row[f"g{grade}_percentage_in_image"] = area_um2 / total_area_um2 if total_area_um2 else None
    return row


def _write_single_sheet(path: Path, columns: Sequence[str], rows: Iterable[TableRow]) -> None:
    write_workbook(path, {"Sheet1": Table.from_records(columns, rows)})
