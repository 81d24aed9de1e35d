// The regions that quality control flagged, to inspect or exclude.

/** @import { FlaggedRegion, SlideResultSummary } from "../../api/schemas.js" */
/** @import { AppProps } from "../../state/app.js" */

import { Button } from "../../components/controls.js";
import { Hint, Row, Section, TruncatedText } from "../../components/layout.js";
import { ErrorMessage } from "../../components/messages.js";
import { formatPercent } from "../../lib/format.js";
import { h } from "../../lib/preact.js";

/** @param {AppProps & { summary: SlideResultSummary }} props */
export function QualitySection({ app, summary }) {
  const outOfDistributionText = formatCheckedFraction(summary.out_of_distribution_fraction);
  const artifactText = formatCheckedFraction(summary.artifact_fraction);
  const rows = summary.flagged_regions.map((region) => h(FlaggedRegionRow, { app, region }));
  return h(
    Section,
    { title: "Quality" },
    summary.rejection_reason &&
      h(ErrorMessage, null, `This slide is ${summary.rejection_reason}, so it is not a measurement.`),
    h(Hint, null, `Unfamiliar: ${outOfDistributionText}. Artefacts: ${artifactText}.`),
    h("div", { id: "flagged-regions", class: "scrollable" }, rows),
    rows.length > 0 &&
      h(Hint, null, "Unfamiliar tissue is measured until you exclude it, or outline it and train again."),
  );
}

/** @param {AppProps & { region: FlaggedRegion }} props */
function FlaggedRegionRow({ app, region }) {
  const { results } = app;
  return h(
    Row,
    null,
    h(
      Button,
      { class: "list-button", onClick: () => results.showFlaggedRegion(region) },
      h(TruncatedText, null, `${region.kind}, ${region.area_mm2.toPrecision(2)} mm²`),
    ),
    h(
      Button,
      {
        disabled: results.excludedRegions.has(region),
        "aria-label": `Exclude this ${region.kind} region`,
        onClick: () => results.excludeFlaggedRegion(region),
      },
      "Exclude",
    ),
  );
}

/** @param {number | null} fraction */
function formatCheckedFraction(fraction) {
  return fraction === null ? "not checked" : formatPercent(fraction, 1);
}
