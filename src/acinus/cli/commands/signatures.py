"""Text output of `signature fit` and `signature predict`."""

from collections.abc import Mapping
from typing import Any

from acinus.cli.terminal import MAX_PRINTED_ROWS, format_optional, print_message, print_table
from acinus.signatures.records import Prediction, Signature

IDENTIFIER_COLUMNS = ("slide", "section", "lesion_id", "patient")


def print_signature(signature: Signature, arguments: Mapping[str, Any]) -> None:
    """Print a signature's cross-validation metrics, and its features by selection frequency."""
    validation = signature.held_out
    print_message(
        f"Balanced accuracy on held-out patients: {validation.balanced_accuracy:.1%} (95% interval "
        f"{validation.low:.1%} to {validation.high:.1%}; chance {1 / len(validation.classes):.0%}), over "
        f"{len(validation.by_split)} splits"
    )
    print_message(
        f"With each lesion counting once, not each patient: {validation.balanced_accuracy_by_lesion:.1%}\n"
    )
    print_table(
        [signature.label, "patients", "lesions", "sensitivity", "AUC"],
        [
            [
                name,
                str(metrics.patients),
                str(metrics.lesions),
                f"{metrics.sensitivity:.1%}",
                f"{metrics.auc:.3f}",
            ]
            for name, metrics in validation.classes.items()
        ],
    )
    correct_certainty = format_optional(validation.certainty_when_right, ".2f")
    incorrect_certainty = format_optional(validation.certainty_when_wrong, ".2f")
    print_message(
        f"\nCertainty is {correct_certainty} for right calls and {incorrect_certainty} for wrong ones."
    )

    frequency_by_feature = validation.chosen
    feature_names = sorted(signature.classifier.terms, key=lambda name: -frequency_by_feature.get(name, 0))
    print_message(f"It uses {len(feature_names)} of {signature.features_offered} features.")
    if feature_names:
        print_table(
            ["feature", "chosen in splits"],
            [[name, f"{frequency_by_feature.get(name, 0):.0%}"] for name in feature_names[:MAX_PRINTED_ROWS]],
        )


def print_prediction(prediction: Prediction, arguments: Mapping[str, Any]) -> None:
    """Print each lesion's predicted diagnosis and its certainty."""
    rows = prediction.rows()
    identifier_columns = [column for column in IDENTIFIER_COLUMNS if any(row[column] for row in rows)]
    columns = [*identifier_columns, "nuclei", "call"]
    table_rows = []
    for row in rows[:MAX_PRINTED_ROWS]:
        cells = [str(row[column] or "") for column in columns]
        table_rows.append(
            [*cells, format_optional(row["certainty"], ".2f"), "uncertain" if row["uncertain"] else ""]
        )
    print_table([*columns, "certainty", ""], table_rows)
    if len(rows) > MAX_PRINTED_ROWS:
        print_message(f"{len(rows) - MAX_PRINTED_ROWS:,} more are in the CSV file, or in --json.")
