// Errors and warnings inside a panel.

/** @import { ParentProps } from "./layout.js" */

import { stripDirectories } from "../lib/format.js";
import { h } from "../lib/preact.js";

const FILE_NAME_PREFIX_PATTERN = /^\S.*?\.\w{2,7}: /;

/** @param {ParentProps} props */
export function ErrorMessage({ children }) {
  return h("p", { class: "error" }, children);
}

/** @param {ParentProps} props */
export function WarningMessage({ children }) {
  return h("p", { class: "warning" }, children);
}

/**
 * A list of warnings. Those that differ only in the slide that they start with are merged.
 * @param {{ messages: string[] }} props
 */
export function WarningList({ messages }) {
  if (messages.length === 0) {
    return null;
  }
  const messagesBySuffix = Map.groupBy(messages, (message) => message.replace(FILE_NAME_PREFIX_PATTERN, ""));
  const items = [...messagesBySuffix].map(([suffix, similarMessages]) => {
    const text = similarMessages.length > 1 ? `${similarMessages.length} slides: ${suffix}` : similarMessages[0];
    return h("li", null, stripDirectories(text));
  });
  return h("ul", { class: "warning" }, items);
}
