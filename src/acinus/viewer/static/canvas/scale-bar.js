// The scale bar over the slide.

import { getElement } from "../lib/dom.js";

const MAX_WIDTH_PX = 130;
const LEADING_DIGITS = [5, 2];
const ROUNDING_TOLERANCE = 1.0001;
const UM_PER_MM = 1000;

/**
 * Show the longest round length that fits, or hide the bar if the scale is unknown.
 * @param {number | null} umPerScreenPx
 */
export function updateScaleBar(umPerScreenPx) {
  const element = getElement("scale-bar");
  element.hidden = umPerScreenPx === null;
  if (umPerScreenPx === null) {
    return;
  }
  const maxLengthUm = MAX_WIDTH_PX * umPerScreenPx;
  const powerOfTen = 10 ** Math.floor(Math.log10(maxLengthUm));
  const leadingDigit = LEADING_DIGITS.find((digit) => digit * powerOfTen <= maxLengthUm * ROUNDING_TOLERANCE);
  const lengthUm = (leadingDigit ?? 1) * powerOfTen;
  element.style.width = `${lengthUm / umPerScreenPx}px`;
  element.textContent = formatLength(lengthUm);
}

/** @param {number} lengthUm */
function formatLength(lengthUm) {
  if (lengthUm >= UM_PER_MM) {
    return `${lengthUm / UM_PER_MM} mm`;
  }
  return `${Number(lengthUm.toPrecision(1))} µm`;
}
