"""Agreement between fluorescent markers and the class map's prediction of them, by animal."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from acinus.cohort.assembly import Cohort
from acinus.cohort.measures import PERCENT
from acinus.cohort.pooling import divide_or_nan
from acinus.geometry import Array
from acinus.stats.association import compute_spearman_correlation
from acinus.stats.design import HypothesisTestResult


@dataclass(frozen=True)
class FluorescenceAgreement:
    """One marker of one analysis. The arrays have one percentage per animal, or NaN if it has no slide."""

    analysis: str
    marker: str
    measured_percent: Array
    predicted_percent: Array
    correlation: HypothesisTestResult
    mean_dice: float
    mean_ssim: float

    @property
    def animal_count(self) -> int:
        """The number of animals that have both percentages."""
        return int(np.isfinite(self.measured_percent + self.predicted_percent).sum())


def compute_fluorescence_agreement(cohort: Cohort) -> list[FluorescenceAgreement]:
    """Return the agreement of each marker for which the class map has a class or group."""
    # The axes are numerator and denominator; measured, predicted, Dice and SSIM; and animals.
    sums_by_key: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros((2, 4, len(cohort.animals))))
    for result in cohort.results:
        section = result.key_columns["section"]
        for marker_result in result.marker_results:
            marker = marker_result.record.marker
            assert marker
            for stain in marker.stains:
                if stain.section != section or stain.predicted_um2 is None:
                    continue
                ratios = [
                    (PERCENT * stain.area_um2, marker.compute_stained_area_um2(section)),
                    (PERCENT * stain.predicted_um2, stain.organ_um2 or 0),
                    (stain.dice or 0, int(stain.dice is not None)),
                    (stain.ssim or 0, 1),
                ]
                sums = sums_by_key[marker_result.analysis, stain.name]
                sums[..., cohort.get_animal_index(result)] += np.transpose(ratios)

    agreements = []
    for (analysis, marker_name), (numerators, denominators) in sums_by_key.items():
        measured, predicted, dice, ssim = divide_or_nan(numerators, denominators)
        agreement = FluorescenceAgreement(
            analysis=analysis,
            marker=marker_name,
            measured_percent=measured,
            predicted_percent=predicted,
            correlation=compute_spearman_correlation(measured, predicted),
            mean_dice=_compute_valid_mean(dice),
            mean_ssim=_compute_valid_mean(ssim),
        )
        agreements.append(agreement)
    return agreements


def _compute_valid_mean(values: Array) -> float:
    """Return the mean of the values that are not NaN, or NaN, without a warning, if there are none."""
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))
