// A model's held-out metrics.

/** @import { AccuracyEstimate, ClassLabel, ModelSummary } from "../../api/schemas.js" */
/** @import { PatchValidationSummary, PixelValidationSummary } from "../../api/schemas.js" */

import { HeaderRow, Hint, NumericCell, Swatch } from "../../components/layout.js";
import { WarningList } from "../../components/messages.js";
import { formatPercent } from "../../lib/format.js";
import { Fragment, h } from "../../lib/preact.js";

/** @param {{ model: ModelSummary }} props */
export function ModelMetrics({ model }) {
  return h(
    Fragment,
    null,
    model.pixel_validation && h(PixelMetrics, { validation: model.pixel_validation, classes: model.classes }),
    model.patch_validation && h(PatchMetrics, { validation: model.patch_validation }),
    h(WarningList, { messages: model.caveats }),
  );
}

/** @param {{ validation: PixelValidationSummary, classes: ClassLabel[] }} props */
function PixelMetrics({ validation, classes }) {
  const rows = validation.classes.map(({ name, dice, precision, recall }) => {
    const color = classes.find((label) => label.name === name)?.color;
    const cells = [dice, precision, recall].map((value) => h(NumericCell, null, value?.toFixed(2) ?? "untested"));
    return h("tr", null, h("td", null, color && h(Swatch, { color }), name), cells);
  });
  return h(
    Fragment,
    null,
    h("table", { id: "metrics" }, h(HeaderRow, { numericHeadings: ["Dice", "Precision", "Recall"] }), rows),
    h(
      Hint,
      null,
      `On your own strokes in held-out ${validation.held_out_unit}. `,
      "Strokes tend to lie in clear cases; step 5 is the fairer test.",
    ),
  );
}

/** @param {{ validation: PatchValidationSummary }} props */
function PatchMetrics({ validation }) {
  const numericHeadings = ["Abstain", "Classes"];
  if (validation.has_class_groups) {
    numericHeadings.push("Groups");
  }
  const rows = validation.thresholds.map((metrics) =>
    h(
      "tr",
      null,
      h("td", null, metrics.threshold),
      h(NumericCell, null, formatPercent(metrics.abstained_fraction)),
      h(NumericCell, null, formatAccuracy(metrics.class_accuracy)),
      validation.has_class_groups && h(NumericCell, null, formatAccuracy(metrics.group_accuracy)),
    ),
  );
  return h(
    Fragment,
    null,
    h("table", { id: "metrics" }, h(HeaderRow, { firstHeading: "Under", numericHeadings }), rows),
    h(
      Hint,
      null,
      `Balanced accuracy on held-out ${validation.held_out_unit} (${validation.held_out_count}), `,
      "with 95% intervals, as patches under each probability abstain.",
      validation.is_retrained_with_test_split && " It was then trained afresh with those too.",
    ),
  );
}

/** @param {AccuracyEstimate | null} accuracy */
function formatAccuracy(accuracy) {
  if (!accuracy) {
    return "";
  }
  const lowerPercent = (100 * accuracy.lower_bound).toFixed(0);
  const upperPercent = (100 * accuracy.upper_bound).toFixed(0);
  return `${formatPercent(accuracy.balanced_accuracy)} (${lowerPercent}–${upperPercent})`;
}
