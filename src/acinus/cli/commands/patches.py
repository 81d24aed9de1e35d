"""Text output of `explain` and `richest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from acinus.cli.terminal import MAX_PRINTED_ROWS, print_message, print_table

if TYPE_CHECKING:
    from acinus.analysis.hotspot_export import Richest
    from acinus.training.explanations import Explanation


def print_explanations(explanations: Sequence[Explanation], arguments: Mapping[str, Any]) -> None:
    """Print each explained patch's prediction, and the path of the contact sheet."""
    print_table(["patch", "call"], [[explanation.name, explanation.caption] for explanation in explanations])
    print_message(f"The contact sheet is {arguments['out']}")


def print_hotspots(hotspots: Richest, arguments: Mapping[str, Any]) -> None:
    """Print the rank, class fraction and center of each hotspot."""
    table_rows = []
    for row in hotspots.rows[:MAX_PRINTED_ROWS]:
        center_x_px = row["left_px"] + row["side_px"] / 2
        center_y_px = row["top_px"] + row["side_px"] / 2
        table_rows.append(
            [
                row["slide"],
                str(row["rank"]),
                f"{row['share']:.0%}",
                f"{row['abstained_share']:.0%}",
                f"{center_x_px:.0f}",
                f"{center_y_px:.0f}",
            ]
        )
    print_table(["slide", "rank", "share", "abstained", "x (px)", "y (px)"], table_rows)
    if len(hotspots.rows) > MAX_PRINTED_ROWS:
        print_message(f"{len(hotspots.rows) - MAX_PRINTED_ROWS:,} more are in the CSV file.")
    print_message(f"The table, and outlines for QuPath, are in {hotspots.folder}")
