// Assembles the part that both pages share: the slide viewer with the annotation editor on it.

import { attachNavigation } from "../canvas/navigation.js";
import { SlideViewer } from "../canvas/slide-viewer.js";
import { getElement } from "../lib/dom.js";
import { h, render } from "../lib/preact.js";
import { AnnotationEditor, MIN_POLYGON_POINTS } from "./annotation-editor.js";
import { attachKeyboardInput } from "./keyboard-input.js";
import { paintEditor } from "./painter.js";
import { attachPointerInput } from "./pointer-input.js";
import { StatusBar, Toolbar } from "./toolbar.js";

export function createWorkspace() {
  const viewer = new SlideViewer();
  const editor = new AnnotationEditor(viewer);
  attachNavigation(viewer);
  attachPointerInput(editor);
  attachKeyboardInput(editor);
  viewer.painters.push((context, zoom) => paintEditor(editor, context, zoom));
  editor.addEventListener("change", () => {
    viewer.element.dataset.tool = editor.activeTool;
    render(h(Toolbar, { editor }), getElement("toolbar"));
    render(h(StatusBar, { editor }), getElement("status-bar"));
    viewer.repaint();
  });
  addEventListener("beforeunload", (event) => {
    if (editor.isSaving || editor.draftPoints.length >= MIN_POLYGON_POINTS) {
      event.preventDefault();
    }
  });
  return { viewer, editor };
}
