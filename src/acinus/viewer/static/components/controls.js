// Form controls.

/** @import { ButtonHTMLAttributes, InputHTMLAttributes, PartialInputHTMLAttributes, TargetedSubmitEvent } from "preact" */
/** @import { ComponentChildren } from "../lib/preact.js" */

import { h } from "../lib/preact.js";
import { FormField } from "./layout.js";

/** @typedef {Omit<PartialInputHTMLAttributes<HTMLInputElement>, "value" | "role" | "list" | "ref">} InputAttributes */
/** @typedef {InputAttributes & { value: number, onValueChange: (value: number) => void }} NumericProps */

/**
 * @typedef {object} SelectProps
 * @property {string} label
 * @property {(string | { value: string, text: string })[]} options A string is both value and text.
 * @property {string} value
 * @property {(value: string) => void} onValueChange
 */

/** @param {ButtonHTMLAttributes<HTMLButtonElement>} props */
export function Button(props) {
  return h("button", { type: "button", ...props });
}

/** @param {ButtonHTMLAttributes<HTMLButtonElement>} props */
export function PrimaryButton(props) {
  return h(Button, { class: "primary", ...props });
}

/** @param {{ isChecked: boolean, onValueChange: (isChecked: boolean) => void, children?: ComponentChildren }} props */
export function Checkbox({ isChecked, onValueChange, children }) {
  const input = h("input", {
    type: "checkbox",
    checked: isChecked,
    onChange: (event) => onValueChange(event.currentTarget.checked),
  });
  return h("label", { class: "checkbox" }, input, children);
}

/**
 * A drop-down list. It gives up the focus after a choice, so that keyboard shortcuts work again.
 * @param {SelectProps} props
 */
export function Select({ label, options, value, onValueChange }) {
  const items = options.map((option) => (typeof option === "string" ? { value: option, text: option } : option));
  const selectedItem = items.find((item) => item.value === value) ?? items.at(0);
  return h(
    "select",
    {
      "aria-label": label,
      value: selectedItem?.value,
      onChange: ({ currentTarget }) => {
        onValueChange(currentTarget.value);
        currentTarget.blur();
      },
    },
    items.map((item) => h("option", { value: item.value }, item.text)),
  );
}

/**
 * A drop-down list with a visible label, which is `shortLabel` if that is given.
 * @param {SelectProps & { shortLabel?: string }} props
 */
export function SelectField({ shortLabel, ...selectProps }) {
  return h(FormField, { label: shortLabel ?? selectProps.label }, h(Select, selectProps));
}

/** @param {NumericProps} props */
export function Slider({ onValueChange, ...attributes }) {
  return h("input", {
    ...attributes,
    type: "range",
    onInput: (event) => onValueChange(event.currentTarget.valueAsNumber),
  });
}

/**
 * An input that a render never overwrites while the user types.
 *
 * Polling renders the page at any time, and `value` lags behind the typed text until it is parsed or saved.
 * So `value` replaces the text only when it changes while the input does not have the focus.
 * @param {InputHTMLAttributes & { value: string }} props
 */
export function BufferedInput({ value, ...attributes }) {
  /** @param {HTMLInputElement | null} input */
  function updateValue(input) {
    if (!input || input.defaultValue === value) {
      return;
    }
    input.defaultValue = value;
    if (input !== document.activeElement) {
      input.value = value;
    }
  }

  // Preact calls a new ref function after every render.
  return h("input", { ...attributes, ref: updateValue });
}

/**
 * A labeled number input. An empty input has the value NaN.
 * @param {NumericProps & { label: string }} props
 */
export function NumberField({ label, value, onValueChange, ...attributes }) {
  const input = h(BufferedInput, {
    ...attributes,
    type: "number",
    value: Number.isNaN(value) ? "" : String(value),
    onInput: (event) => onValueChange(event.currentTarget.valueAsNumber),
  });
  return h(FormField, { label }, input);
}

/**
 * A text input with a submit button. The input is cleared if `onSubmit` succeeds.
 * @param {{ label: string, buttonText: string, onSubmit: (text: string) => Promise<void> }} props
 */
export function TextForm({ label, buttonText, onSubmit }) {
  /** @param {TargetedSubmitEvent<HTMLFormElement>} event */
  async function handleSubmit(event) {
    event.preventDefault();
    const input = /** @type {HTMLInputElement} */ (event.currentTarget.elements[0]);
    const text = input.value.trim();
    if (text) {
      await onSubmit(text);
      input.value = "";
    }
  }

  return h(
    "form",
    { class: "row", onSubmit: handleSubmit },
    h("input", { placeholder: label, "aria-label": label }),
    h("button", { type: "submit" }, buttonText),
  );
}
