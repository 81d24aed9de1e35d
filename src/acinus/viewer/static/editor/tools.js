// The drawing tools, and the labels for regions of interest (ROIs).

/** @import { ClassLabel } from "../api/schemas.js" */

/** @typedef {"move" | "brush" | "polygon" | "eraser"} ToolName */
/** @typedef {ClassLabel & { shortcut?: string }} Label A class, or Exclude or Include. */

export const MIN_BRUSH_SIZE_PX = 4;
export const MAX_BRUSH_SIZE_PX = 160;

/** @type {{ name: ToolName, title: string, shortcut: string, instructions: string }[]} */
export const TOOLS = [
  { name: "move", title: "Move", shortcut: "M", instructions: "Drag to move, and scroll to zoom." },
  {
    name: "brush",
    title: "Brush",
    shortcut: "B",
    instructions: "Drag to paint. To move, drag with the right button or hold Space.",
  },
  {
    name: "polygon",
    title: "Polygon",
    shortcut: "P",
    instructions: "Click corners and press Enter, or drag around a region. Esc cancels.",
  },
  {
    name: "eraser",
    title: "Eraser",
    shortcut: "E",
    instructions: "Drag to erase. To move, drag with the right button or hold Space.",
  },
];

export const EXCLUDE_LABEL = "Exclude";
export const INCLUDE_LABEL = "Include";

/** @type {Label[]} */
export const ROI_LABELS = [
  { name: EXCLUDE_LABEL, color: "#404040", name_keys: [EXCLUDE_LABEL], shortcut: "X" },
  { name: INCLUDE_LABEL, color: "#00aaff", name_keys: [INCLUDE_LABEL], shortcut: "I" },
];

/** @param {string} name */
export function isRoiLabel(name) {
  return name === EXCLUDE_LABEL || name === INCLUDE_LABEL;
}
