"""The public functions `fit_signature` and `predict_signature`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from acinus.errors import SignatureError
from acinus.progress import Progress
from acinus.utils.filesystem import StrPath

if TYPE_CHECKING:
    from acinus.signatures.records import Prediction, Signature


def fit_signature(
    data: StrPath,
    *,
    label: str,
    samples: StrPath | None = None,
    out: StrPath | None = None,
    classes: Sequence[str] = (),
    reviewed: bool = False,
    analysis: str | None = None,
    min_nuclei: int = 20,
    penalty: Literal["lasso", "group"] = "lasso",
    criterion: Literal["deviance", "error"] = "deviance",
    rule: Literal["min", "1se"] = "min",
    level: Literal["lesion", "nucleus"] = "lesion",
    splits: int = 20,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Signature:
    """Learn a diagnosis from nuclei, and test it on held-out patients.

    A study's nuclei must be restricted to the cells of interest, by class or by review. The signature is
    saved in the study.

    Args:
        data: A study with nuclei, or a table of features (CSV, TSV or Excel).
        label: The column of the sheet or table to learn, or lesion_class for the class of each outline.
        samples: A sheet with the columns slide and patient. Default: the study's sheet named samples.
        out: A JSON file to write, in addition to the one in the study.
        classes: Use the nuclei of these epithelial classes, with commas between them.
        reviewed: Use the nuclei that were accepted in the viewer.
        analysis: Which nuclei to use, if the study has several analyses.
        min_nuclei: The minimum number of nuclei in a lesion.
        penalty: The type of lasso. The group lasso selects a feature for all diagnoses or for none.
        criterion: The loss that cross-validation minimises.
        rule: How the penalty is chosen. 1se takes the largest within one standard error of the best.
        level: Whether to classify lesions by their mean features, or to classify single nuclei.
        splits: The number of 3:1 splits by patient; a multiple of 4.
        seed: The random seed of the splits.
        workers: The number of threads. Default: one for each processor core.
        progress: Receives progress, notes and warnings.

    Returns:
        The signature, with the fields of its JSON file.

    Raises:
        SignatureError: If an option is invalid, or there are too few patients, nuclei or features.
        SheetError: If the sheet or table cannot be used.
    """
    from acinus.recipes.options import parse_class_list
    from acinus.signatures.fitting import fit_and_save_signature
    from acinus.signatures.nuclei_selection import DataSource
    from acinus.signatures.records import SignatureSettings
    from acinus.utils.serialization import validate_document

    options = {
        "penalty": penalty,
        "criterion": criterion,
        "rule": rule,
        "level": level,
        "splits": splits,
        "seed": seed,
    }
    return fit_and_save_signature(
        DataSource(Path(data), samples, parse_class_list(classes), reviewed, analysis),
        label,
        validate_document(SignatureSettings, options, "signature", SignatureError),
        min_nuclei=min_nuclei,
        output_path=out,
        workers=workers,
        progress=progress or Progress(),
    )


def predict_signature(
    signature: StrPath | Signature,
    data: StrPath,
    *,
    samples: StrPath | None = None,
    out: StrPath | None = None,
    classes: Sequence[str] = (),
    reviewed: bool = False,
    analysis: str | None = None,
    progress: Progress | None = None,
) -> Prediction:
    """Give each lesion a diagnosis and its certainty.

    A study's nuclei are selected as they were for the fit, unless classes are named or reviewed nuclei are
    requested. The prediction is saved in the study.

    Args:
        signature: A fitted signature, or its JSON file.
        data: A study with nuclei, or a table of features (CSV, TSV or Excel).
        samples: A sheet with the columns slide and patient. Default: the study's sheet named samples, if any.
        out: A CSV file to write, in addition to the one in the study.
        classes: Use the nuclei of these epithelial classes, with commas between them.
        reviewed: Use the nuclei that were accepted in the viewer.
        analysis: Which nuclei to use, if the study has several analyses.
        progress: Receives notes and warnings.

    Returns:
        The prediction. Its method `rows` returns the rows of the CSV file.

    Raises:
        SignatureError: If the signature cannot be read, the data lack one of its features, or the nuclei
            were found by a different model.
        SheetError: If the sheet or table cannot be used.
    """
    from acinus.recipes.options import parse_class_list
    from acinus.signatures.nuclei_selection import DataSource
    from acinus.signatures.prediction import predict_and_save

    source = DataSource(Path(data), samples, parse_class_list(classes), reviewed, analysis)
    return predict_and_save(signature, source, output_path=out, progress=progress or Progress())
