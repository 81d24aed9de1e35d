// Polygon geometry and its drawing. A flat ring has interleaved coordinates: x0, y0, x1, y1 and so on.

/** @import { Bounds } from "../api/endpoints.js" */

/** @typedef {[x: number, y: number]} Point */

const BORDER_COLOR = "#000a";
const BORDER_WIDTH_PX = 3.5;
const LINE_WIDTH_PX = 1.8;

/**
 * @param {number[][]} flatRings
 * @param {{ isClosed?: boolean }} [options]
 */
export function createPath(flatRings, { isClosed = true } = {}) {
  const path = new Path2D();
  for (const ring of flatRings) {
    path.moveTo(ring[0], ring[1]);
    for (let index = 0; index < ring.length; index += 2) {
      path.lineTo(ring[index], ring[index + 1]);
    }
    if (isClosed) {
      path.closePath();
    }
  }
  return path;
}

/** @param {Bounds} bounds */
export function createRectanglePath([left, top, right, bottom]) {
  return createPath([[left, top, right, top, right, bottom, left, bottom]]);
}

/**
 * @param {number[]} flatRing
 * @returns {Point[]}
 */
export function convertRingToPoints(flatRing) {
  const pointCount = flatRing.length / 2;
  return Array.from({ length: pointCount }, (_, index) => [flatRing[2 * index], flatRing[2 * index + 1]]);
}

/**
 * @param {number[]} flatRing
 * @returns {Bounds}
 */
export function computeRingBounds(flatRing) {
  let left = Infinity;
  let top = Infinity;
  let right = -Infinity;
  let bottom = -Infinity;
  for (const [x, y] of convertRingToPoints(flatRing)) {
    left = Math.min(left, x);
    top = Math.min(top, y);
    right = Math.max(right, x);
    bottom = Math.max(bottom, y);
  }
  return [left, top, right, bottom];
}

/**
 * Stroke a path with a colored line inside a dark border, which is visible on any tissue.
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {string} color
 * @param {number} zoom Screen pixels per slide pixel.
 * @param {number[]} [dashPatternPx] In screen pixels.
 */
export function drawContour(context, path, color, zoom, dashPatternPx = []) {
  context.lineJoin = "round";
  context.setLineDash([]);
  context.strokeStyle = BORDER_COLOR;
  context.lineWidth = BORDER_WIDTH_PX / zoom;
  context.stroke(path);
  context.setLineDash(dashPatternPx.map((length) => length / zoom));
  context.strokeStyle = color;
  context.lineWidth = LINE_WIDTH_PX / zoom;
  context.stroke(path);
}
