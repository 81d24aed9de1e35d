// Presentational components.

/** @import { ComponentChildren } from "../lib/preact.js" */

import { h } from "../lib/preact.js";

/** @typedef {{ children?: ComponentChildren }} ParentProps */

/** @param {ParentProps & { title: string }} props */
export function Section({ title, children }) {
  return h("section", null, h("h2", null, title), children);
}

/** @param {ParentProps} props */
export function Row({ children }) {
  return h("div", { class: "row" }, children);
}

/**
 * A label beside a form control.
 * @param {ParentProps & { label: string }} props
 */
export function FormField({ label, children }) {
  return h("label", { class: "form-field" }, h("span", null, label), children);
}

/** @param {ParentProps} props */
export function Hint({ children }) {
  return h("p", { class: "hint" }, children);
}

/**
 * One line of text that takes the remaining width of its row.
 * @param {ParentProps} props
 */
export function TruncatedText({ children }) {
  return h("span", { class: "truncated" }, children);
}

/**
 * Secondary text at the end of a row.
 * @param {ParentProps} props
 */
export function Detail({ children }) {
  return h("span", { class: "detail" }, children);
}

/**
 * A number in a circle.
 * @param {ParentProps} props
 */
export function Badge({ children }) {
  return h("span", { class: "badge" }, children);
}

/** @param {{ color: string }} props */
export function Swatch({ color }) {
  return h("span", { class: "swatch", style: { background: color } });
}

/** @param {ParentProps} props */
export function NumericCell({ children }) {
  return h("td", { class: "numeric" }, children);
}

/**
 * A table's header row: one left-aligned heading, then those of the numeric columns.
 * @param {{ firstHeading?: string, numericHeadings: string[] }} props
 */
export function HeaderRow({ firstHeading, numericHeadings }) {
  const numericCells = numericHeadings.map((heading) => h("th", { class: "numeric" }, heading));
  return h("tr", null, h("th", null, firstHeading), numericCells);
}
