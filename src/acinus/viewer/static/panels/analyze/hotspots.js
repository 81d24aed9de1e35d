// The squares of the map with the highest fraction of one class.

/** @import { Hotspot, SlideResultSummary } from "../../api/schemas.js" */
/** @import { AppProps } from "../../state/app.js" */

import { Button, SelectField } from "../../components/controls.js";
import { Badge, Hint, Section, TruncatedText } from "../../components/layout.js";
import { formatPercent } from "../../lib/format.js";
import { h } from "../../lib/preact.js";

/** @param {AppProps & { summary: SlideResultSummary }} props */
export function HotspotsSection({ app, summary }) {
  const { hotspots } = app.results;
  const classOptions = summary.classes.map(({ name, value }) => ({ value: String(value), text: name }));
  return h(
    Section,
    { title: "Richest regions" },
    h(SelectField, {
      label: "Rich in",
      options: [{ value: "", text: "Choose a class" }, ...classOptions],
      value: String(hotspots?.classValue ?? ""),
      onValueChange: (value) => app.results.loadHotspots(value ? Number(value) : null),
    }),
    h(
      "div",
      { id: "hotspots", class: "button-list" },
      hotspots?.regions?.map((hotspot) => h(HotspotButton, { app, hotspot })),
      hotspots?.regions?.length === 0 && h(Hint, null, "No square of 0.5 mm holds any."),
    ),
  );
}

/** @param {AppProps & { hotspot: Hotspot }} props */
function HotspotButton({ app, hotspot }) {
  const { left_px, top_px, side_px } = hotspot;
  const showHotspot = () =>
    app.openSlide(app.slideKey, { regionBoundsPx: [left_px, top_px, left_px + side_px, top_px + side_px] });
  return h(
    Button,
    { class: "list-button", onClick: showHotspot },
    h(Badge, null, hotspot.rank),
    h(TruncatedText, null, `${formatPercent(hotspot.area_fraction)} of the square`),
  );
}
