// The zoom buttons, and the keyboard shortcuts that pan and zoom.

/** @import { SlideViewer } from "./slide-viewer.js" */

import { Button } from "../components/controls.js";
import { getElement, hasModifierKey, isTextEntryEvent } from "../lib/dom.js";
import { h, render } from "../lib/preact.js";

const ZOOM_STEP = 1.6;
const PAN_STEP_FRACTION = 0.2;
const ZOOM_FACTOR_BY_KEY = new Map([
  ["+", ZOOM_STEP],
  ["=", ZOOM_STEP],
  ["-", 1 / ZOOM_STEP],
]);
const PAN_DIRECTION_BY_KEY = new Map([
  ["ArrowLeft", { x: -1, y: 0 }],
  ["ArrowRight", { x: 1, y: 0 }],
  ["ArrowUp", { x: 0, y: -1 }],
  ["ArrowDown", { x: 0, y: 1 }],
]);
const ZOOM_BUTTONS = [
  { text: "+", key: "+", description: "Zoom in" },
  { text: "−", key: "-", description: "Zoom out" },
  { text: "Fit", key: "Home", description: "Whole slide" },
];

/** @param {SlideViewer} viewer */
export function attachNavigation(viewer) {
  addEventListener("keydown", (event) => {
    const isSliderEvent = event.target instanceof HTMLInputElement && event.target.type === "range";
    if (isTextEntryEvent(event) || isSliderEvent || hasModifierKey(event) || !viewer.isVisible) {
      return;
    }
    if (applyNavigationKey(viewer, event.key)) {
      event.preventDefault();
    }
  });
  const buttons = ZOOM_BUTTONS.map(({ text, key, description }) =>
    h(
      Button,
      {
        title: `${description}: ${key}`,
        "aria-label": description,
        onClick: () => applyNavigationKey(viewer, key),
      },
      text,
    ),
  );
  render(buttons, getElement("zoom-buttons"));
}

/**
 * Pan or zoom, and return whether `key` is a navigation shortcut.
 * @param {SlideViewer} viewer
 * @param {string} key
 */
function applyNavigationKey(viewer, key) {
  if (!viewer.metadata) {
    return false;
  }
  const { viewport } = viewer.openSeadragon;
  const zoomFactor = ZOOM_FACTOR_BY_KEY.get(key);
  const direction = PAN_DIRECTION_BY_KEY.get(key);
  if (zoomFactor) {
    viewport.zoomBy(zoomFactor).applyConstraints();
  } else if (direction) {
    const distance = PAN_STEP_FRACTION * viewport.getBounds().width;
    viewport.panBy(new OpenSeadragon.Point(direction.x, direction.y).times(distance)).applyConstraints();
  } else if (key === "Home") {
    viewport.goHome();
  } else {
    return false;
  }
  return true;
}
