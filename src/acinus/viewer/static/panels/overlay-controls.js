// The controls of the live preview, and the opacity control that it shares with the map.

/** @import { AppProps } from "../state/app.js" */

import { Checkbox, SelectField, Slider } from "../components/controls.js";
import { Row, Section } from "../components/layout.js";
import { h } from "../lib/preact.js";

/** @param {AppProps} props */
export function PreviewSection({ app }) {
  const { preview } = app;
  const modelNames = app.state.models
    .filter((model) => !model.is_example && !model.is_patch_model)
    .map(({ name }) => name);
  return h(
    Section,
    { title: "Preview" },
    h(
      Checkbox,
      { isChecked: preview.isEnabled, onValueChange: (isEnabled) => preview.setEnabled(isEnabled) },
      "Live preview ",
      h("kbd", null, "V"),
    ),
    modelNames.length > 0 &&
      h(SelectField, {
        label: "Preview from",
        shortLabel: "From",
        options: [{ value: "", text: "My strokes" }, ...modelNames],
        value: preview.modelName,
        onValueChange: (modelName) => preview.setModelName(modelName),
      }),
    preview.isEnabled && h(OpacityControl, { app }),
    h(
      "p",
      { id: "preview-status", class: "hint" },
      preview.isEnabled ? preview.statusText : "A rough map of the middle of the view. Paint where it is wrong.",
    ),
  );
}

/** @param {AppProps} props */
export function OpacityControl({ app }) {
  return h(
    Row,
    null,
    h(
      Checkbox,
      {
        isChecked: app.form.isOverlayVisible,
        onValueChange: (isOverlayVisible) => app.updateForm({ isOverlayVisible }),
      },
      "Show ",
      h("kbd", null, "O"),
    ),
    h(Slider, {
      min: 0.05,
      max: 1,
      step: 0.05,
      value: app.form.overlayOpacity,
      title: "Opacity",
      "aria-label": "Opacity",
      onValueChange: (overlayOpacity) => app.updateForm({ overlayOpacity, isOverlayVisible: true }),
    }),
  );
}
