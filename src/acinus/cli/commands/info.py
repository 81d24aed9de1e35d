"""Text output of `acinus info`."""

from collections.abc import Mapping
from typing import Any

import acinus
from acinus.cli.commands.models import print_model
from acinus.cli.parser import replace_parameters_with_flags
from acinus.cli.terminal import print_message, print_table


def print_info(metadata: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
    """Print the description of a slide, an annotation file, a model or a study."""
    match metadata["type"]:
        case "slide":
            _print_slide_info(metadata)
        case "annotations":
            _print_annotation_info(metadata)
        case "model":
            print_model(acinus.load_model(arguments["path"]))
        case "study":
            _print_study_info(metadata)
    for warning in metadata.get("warnings", ()):
        print_message(f"Warning: {replace_parameters_with_flags(warning)}")


def _print_slide_info(metadata: Mapping[str, Any]) -> None:
    print_message(f"Slide:    {metadata['format']}, {metadata['width_px']} × {metadata['height_px']} px")
    print_message(f"Scale:    {_format_scale(metadata)}")
    print_message(f"Channels: {', '.join(metadata['channels'])}")
    if "sections" in metadata:
        section_names = metadata["sections"]
        print_message(f"Sections: {len(section_names)} found: {', '.join(section_names)}".rstrip(": "))


def _format_scale(metadata: Mapping[str, Any]) -> str:
    stored_um_per_px = metadata["um_per_px"]
    given_um_per_px = metadata["given_um_per_px"]
    if given_um_per_px and stored_um_per_px:
        return f"{given_um_per_px:g} µm/px, as given; the file says {stored_um_per_px:.5g}"
    if given_um_per_px:
        return f"{given_um_per_px:g} µm/px, as given"
    if stored_um_per_px:
        return f"{stored_um_per_px:.5g} µm/px"
    return f"{metadata['scale_problem']}; give --mpp"


def _print_annotation_info(metadata: Mapping[str, Any]) -> None:
    totals_by_class = metadata["classes"]
    has_physical_areas = any("area_um2" in totals for totals in totals_by_class.values())
    area_key = "area_um2" if has_physical_areas else "area_px2"
    area_unit = "µm²" if has_physical_areas else "px²"
    print_message(f"Outlines: {metadata['format']}")
    print_table(
        ["class", "objects", f"area ({area_unit})"],
        [
            [name, str(totals["objects"]), f"{totals[area_key]:,.0f}"]
            for name, totals in totals_by_class.items()
        ],
    )
    for geometry_type, object_count in metadata["skipped"].items():
        print_message(f"Skipped: {object_count} of type {geometry_type}")


def _print_study_info(metadata: Mapping[str, Any]) -> None:
    print_table(
        ["analysis", "slides"], [[name, str(len(slides))] for name, slides in metadata["analyses"].items()]
    )
    for failure in metadata["failures"]:
        reason = replace_parameters_with_flags(failure["error"])
        print_message(f"Failed in {failure['analysis']}: {failure['path']}: {reason}")
