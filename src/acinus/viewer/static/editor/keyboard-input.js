// The editor's keyboard shortcuts. Each `apply` function returns whether it handled the key.

/** @import { AnnotationEditor } from "./annotation-editor.js" */

import { isTextEntryEvent } from "../lib/dom.js";
import { TOOLS } from "./tools.js";

const BRUSH_SIZE_FACTOR = 1.25;

/** @param {AnnotationEditor} editor */
export function attachKeyboardInput(editor) {
  addEventListener("keydown", (event) => {
    if (applyShortcut(editor, event)) {
      event.preventDefault();
    }
  });
  addEventListener("keyup", (event) => {
    if (event.key === " ") {
      editor.setSpacePressed(false);
    }
  });
  addEventListener("blur", () => editor.setSpacePressed(false));
}

/**
 * @param {AnnotationEditor} editor
 * @param {KeyboardEvent} event
 */
function applyShortcut(editor, event) {
  if (isTextEntryEvent(event) || event.altKey || !editor.store || !editor.viewer.isVisible) {
    return false;
  }
  const key = event.key.toUpperCase();
  if (event.ctrlKey || event.metaKey) {
    return applyHistoryShortcut(editor, key, event.shiftKey);
  }
  if (editor.drag) {
    return false;
  }
  return applyToolShortcut(editor, key) || applyDraftShortcut(editor, key);
}

/**
 * @param {AnnotationEditor} editor
 * @param {string} key In upper case; pressed with Ctrl or Command.
 * @param {boolean} isShiftPressed
 */
function applyHistoryShortcut(editor, key, isShiftPressed) {
  if (key === "Y" || (key === "Z" && isShiftPressed)) {
    editor.store?.redo();
  } else if (key === "Z" && editor.draftPoints.length > 0) {
    editor.removeLastDraftPoint();
  } else if (key === "Z") {
    editor.store?.undo();
  } else {
    return false;
  }
  return true;
}

/**
 * @param {AnnotationEditor} editor
 * @param {string} key In upper case.
 */
function applyToolShortcut(editor, key) {
  const tool = TOOLS.find(({ shortcut }) => shortcut === key);
  const label = editor.labels.find((candidate) => editor.getShortcut(candidate) === key);
  if (tool) {
    editor.selectTool(tool.name);
  } else if (label) {
    editor.selectLabel(label.name);
  } else if (key === "[") {
    editor.setBrushSize(editor.brushSizePx / BRUSH_SIZE_FACTOR);
  } else if (key === "]") {
    editor.setBrushSize(editor.brushSizePx * BRUSH_SIZE_FACTOR);
  } else if (key === "H") {
    editor.toggleAnnotations();
  } else if (key === " " && editor.lastPointerEvent) {
    editor.setSpacePressed(true);
  } else {
    return false;
  }
  return true;
}

/**
 * @param {AnnotationEditor} editor
 * @param {string} key In upper case.
 */
function applyDraftShortcut(editor, key) {
  if (editor.draftPoints.length === 0) {
    return false;
  }
  if (key === "ENTER") {
    editor.commitDraft();
  } else if (key === "ESCAPE") {
    editor.discardDraft();
  } else if (key === "BACKSPACE") {
    editor.removeLastDraftPoint();
  } else {
    return false;
  }
  return true;
}
