// Access to the elements of the HTML files, and tests on keyboard events.

/** @import { ComponentChildren } from "./preact.js" */

import { render } from "./preact.js";

const TEXT_ENTRY_SELECTOR = "input:not([type=range], [type=checkbox]), select, dialog *";

/** @param {string} id */
export function getElement(id) {
  const element = document.getElementById(id);
  if (!element) {
    throw new Error(`the page has no element with the ID "${id}"`);
  }
  return element;
}

/**
 * Render `content` into a dialog, and open it as a modal. Close the dialog if `content` is null.
 * @param {string} id
 * @param {ComponentChildren} content
 */
export function renderDialog(id, content) {
  const dialog = /** @type {HTMLDialogElement} */ (getElement(id));
  render(content, dialog);
  if (content === null) {
    dialog.close();
  } else if (!dialog.open) {
    dialog.showModal();
  }
}

/**
 * Return whether a key press belongs to a text input, a select or a dialog, and so is not a shortcut.
 * @param {KeyboardEvent} event
 */
export function isTextEntryEvent(event) {
  return event.target instanceof Element && event.target.matches(TEXT_ENTRY_SELECTOR);
}

/** @param {KeyboardEvent} event */
export function hasModifierKey(event) {
  return event.ctrlKey || event.metaKey || event.altKey;
}
