"""The one-line summary that a batch prints for each new result."""

from pathlib import PurePath

from acinus.class_maps.areas import format_class_area
from acinus.study import ResultRecord

UM2_PER_MM2 = 1e6


def format_result_summary(slide_name: str, record: ResultRecord) -> str:
    """Return one line with the totals of a class map, a count of nuclei or a marker."""
    if record.marker:
        return f"{PurePath(record.marker.path).name}: {record.marker.summary}"
    if record.quality_warning:
        return f"{slide_name}: {record.quality_warning}, so not a measurement; look at its overlay"
    parts = [", ".join(map(format_class_area, record.areas)) if record.areas else f"{record.nuclei:,} nuclei"]
    for totals in record.lesions:
        if totals.grade is None:
            parts.append(f"{totals.count:,} {totals.lesion} lesions")
    flagged_areas_um2 = {
        "unfamiliar": record.out_of_distribution_area_um2,
        "artefact": record.artifact_area_um2,
    }
    for flag_name, area_um2 in flagged_areas_um2.items():
        if area_um2:
            parts.append(f"{flag_name} {area_um2 / UM2_PER_MM2:.2g} mm²")
    if record.quality and record.out_of_distribution_area_um2 is None:
        parts.append("familiarity not checked")
    if record.sections:
        parts.append(f"sections {', '.join(section.name for section in record.sections)}")
    return f"{slide_name}: {'; '.join(parts)}"
