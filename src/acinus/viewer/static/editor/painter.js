// Draws the annotations, the unsaved strokes, the stroke in progress and the brush cursor.

/** @import { StrokeRequest } from "../api/schemas.js" */
/** @import { AnnotationEditor } from "./annotation-editor.js" */
/** @import { Annotation } from "./annotation-store.js" */

import { createPath, drawContour } from "../canvas/paths.js";
import { EXCLUDE_LABEL, INCLUDE_LABEL, isRoiLabel } from "./tools.js";

const UNKNOWN_CLASS_COLOR = "#bbbbbb";
const ERASER_COLOR = "#ffffffb0";
// Hexadecimal alpha values, to append to `#rrggbb`.
const FILL_ALPHA = "55";
const BRUSH_ALPHA = "99";
const ROI_DASH_PATTERN_PX = [7, 5];
const DRAFT_DASH_PATTERN_PX = [3, 3];
// A canvas draws nothing for a path of zero length, which a single click makes.
const MIN_PATH_LENGTH_PX = 0.01;

/**
 * @param {AnnotationEditor} editor
 * @param {CanvasRenderingContext2D} context
 * @param {number} zoom
 */
export function paintEditor(editor, context, zoom) {
  /** @type {Map<string, string>} */
  const colorByLabel = new Map();
  for (const label of editor.labels) {
    for (const name of [label.name, ...label.name_keys]) {
      colorByLabel.set(name, label.color);
    }
  }
  for (const annotation of getVisibleAnnotations(editor)) {
    paintAnnotation(context, annotation, colorByLabel.get(annotation.label) ?? UNKNOWN_CLASS_COLOR, zoom);
  }
  for (const stroke of editor.store?.unsavedStrokes ?? []) {
    paintStroke(context, stroke, colorByLabel.get(stroke.label) ?? UNKNOWN_CLASS_COLOR, zoom);
  }
  paintDraft(editor, context, zoom);
}

/** @param {AnnotationEditor} editor */
function getVisibleAnnotations({ areAnnotationsVisible, store, viewer }) {
  if (!areAnnotationsVisible || !store) {
    return [];
  }
  const [viewportLeft, viewportTop, viewportRight, viewportBottom] = viewer.viewportBoundsPx;
  return store.annotations.filter(({ boundsPx }) => {
    const [left, top, right, bottom] = boundsPx;
    return left <= viewportRight && right >= viewportLeft && top <= viewportBottom && bottom >= viewportTop;
  });
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Annotation} annotation
 * @param {string} color
 * @param {number} zoom
 */
function paintAnnotation(context, { label, path }, color, zoom) {
  if (label && label !== INCLUDE_LABEL) {
    context.fillStyle = color + FILL_ALPHA;
    context.fill(path, "evenodd");
  }
  const contourColor = label === EXCLUDE_LABEL ? "#fff" : color;
  const dashPatternPx = isRoiLabel(label) ? ROI_DASH_PATTERN_PX : [];
  drawContour(context, path, contourColor, zoom, dashPatternPx);
}

/**
 * @param {AnnotationEditor} editor
 * @param {CanvasRenderingContext2D} context
 * @param {number} zoom
 */
function paintDraft(editor, context, zoom) {
  const { activeTool: tool, labelColor, lastPointerEvent, brushRadiusPx } = editor;
  if (tool === "move") {
    return;
  }
  const cursor = lastPointerEvent ? editor.viewer.getSlidePoint(lastPointerEvent) : null;
  const points = [...editor.draftPoints];
  if (tool === "polygon" && cursor && points.length > 0) {
    points.push(cursor);
  }
  paintStroke(context, { tool, points_px: points, radius_px: brushRadiusPx }, labelColor, zoom);
  if (tool !== "polygon" && cursor) {
    const circle = new Path2D();
    circle.arc(...cursor, brushRadiusPx, 0, 2 * Math.PI);
    drawContour(context, circle, tool === "eraser" ? "#fff" : labelColor, zoom);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Omit<StrokeRequest, "label">} stroke
 * @param {string} color
 * @param {number} zoom
 */
function paintStroke(context, { tool, points_px = [], radius_px = 1 }, color, zoom) {
  const lastPoint = points_px.at(-1);
  if (!lastPoint) {
    return;
  }
  const path = createPath([points_px.flat()], { isClosed: false });
  if (tool === "polygon") {
    drawContour(context, path, color, zoom, DRAFT_DASH_PATTERN_PX);
    return;
  }
  const [lastX, lastY] = lastPoint;
  path.lineTo(lastX + MIN_PATH_LENGTH_PX, lastY);
  context.setLineDash([]);
  context.strokeStyle = tool === "eraser" ? ERASER_COLOR : color + BRUSH_ALPHA;
  context.lineWidth = 2 * radius_px;
  context.lineCap = "round";
  context.lineJoin = "round";
  context.stroke(path);
}
