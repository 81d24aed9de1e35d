// The saliency map and class probabilities of the patch that the user clicked.

/** @import { ExplanationState } from "../../state/results.js" */

import { Hint, NumericCell, Section } from "../../components/layout.js";
import { ErrorMessage } from "../../components/messages.js";
import { formatPercent, stripDirectories } from "../../lib/format.js";
import { Fragment, h } from "../../lib/preact.js";

const MAX_CLASS_COUNT = 4;

/** @param {{ explanation: ExplanationState | null }} props */
export function ExplanationSection({ explanation }) {
  return h(Section, { title: "Why this class?" }, h("div", { id: "explanation" }, h(Explanation, { explanation })));
}

/** @param {{ explanation: ExplanationState | null }} props */
function Explanation({ explanation }) {
  if (!explanation) {
    return h(Hint, null, "Click a patch, with the Move tool, to see which pixels the model goes by.");
  }
  if (explanation.status === "loading") {
    return h(Hint, null, "Working…");
  }
  if (explanation.status === "failed") {
    return h(ErrorMessage, null, stripDirectories(explanation.message));
  }
  const { caption, image_url, probabilities } = explanation.patch;
  const rows = probabilities
    .slice(0, MAX_CLASS_COUNT)
    .map(({ name, probability }) =>
      h("tr", null, h("td", null, name), h(NumericCell, null, formatPercent(probability))),
    );
  return h(
    Fragment,
    null,
    h("p", null, h("strong", null, caption)),
    h("img", { src: image_url, alt: "The patch, and its SmoothGrad", width: 512, height: 256 }),
    h(Hint, null, "Yellow pixels sway that class the most."),
    h("table", null, rows),
  );
}
