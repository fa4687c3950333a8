// The pointer tools, which hold an edit while it is being made.
//
// Each gets a context {views, contours, frame, radiusMm} and points in a view's own 2D coordinates. `press`
// returns whether the tool takes the gesture, `getEdit` the edit so far, and `overlay` what to draw.

import { getContourDistance, getDistance, getSegmentDistance, toMillimeters } from "./geometry.js";

const PICK_PIXELS = 16;
const MIN_DRAG_PIXELS = 2;

export class DragTool {
  static label = "Drag";
  static key = "d";
  hint = "Drag a wall. Drag the base to move the mitral plane, or a hinge to tilt it.";
  previews = true;
  overlay = {};
  #drag = null;

  pick(slice, point, { contours }) {
    const { endo = [], epi = [], hinges = [] } = contours?.[slice.index] ?? {};
    const limit = PICK_PIXELS / slice.side;
    const hinge = hinges.findIndex((each) => getDistance(each, point) < 0.7 * limit);
    if (hinge >= 0) return { wall: "base", pivot: hinges[1 - hinge] };
    const candidates = [
      ["base", hinges.length ? getSegmentDistance(point, ...hinges) - 1e-3 : Infinity],
      ["endo", getContourDistance(point, endo)],
      ["epi", getContourDistance(point, epi)],
    ];
    const [wall, distance] = candidates.sort((a, b) => a[1] - b[1])[0];
    return distance < limit ? { wall } : null;
  }

  press(slice, point, context) {
    const picked = this.pick(slice, point, context);
    const view = context.views[slice.index];
    const pivot = picked?.pivot && toMillimeters(view, picked.pivot);
    this.#drag = picked && {
      view,
      start: point,
      edit: { kind: "pin", frame: context.frame, wall: picked.wall, pivot, radius_mm: context.radiusMm },
    };
    return Boolean(picked);
  }

  move(slice, point) {
    const { view, start, edit } = this.#drag;
    if (!edit.point && getDistance(start, point) * slice.side < MIN_DRAG_PIXELS) return;
    edit.point = toMillimeters(view, point);
    const circle = (edit.wall !== "base" || edit.pivot) && {
      index: slice.index,
      center: point,
      radiusMm: edit.radius_mm,
    };
    this.overlay = { points: [edit.point], circle };
  }

  getEdit() {
    return this.#drag?.edit.point ? { ...this.#drag.edit } : null;
  }

  reset() {
    [this.#drag, this.overlay] = [null, {}];
  }
}

class StrokeTool {
  strokes = new Map(); // by view index
  frame = null;

  get overlay() {
    return { strokes: [...this.strokes.values()] };
  }

  press(slice, point, { views, frame }) {
    if (frame !== this.frame) this.reset();
    [this.frame, this.view] = [frame, views[slice.index]];
    this.strokes.set(slice.index, [toMillimeters(this.view, point)]);
    return true;
  }

  move(slice, point) {
    const [stroke, next] = [this.strokes.get(slice.index), toMillimeters(this.view, point)];
    if (getDistance(stroke.at(-1), next) >= 0.5 && stroke.length < 2000) stroke.push(next);
  }

  getPolylines() {
    return [...this.strokes.values()].filter((stroke) => stroke.length >= 3);
  }

  reset() {
    this.strokes.clear();
  }
}

export class TraceTool extends StrokeTool {
  static label = "Trace";
  static key = "t";
  hint = "Draw the endocardium from one mitral hinge over the apex to the other, or around the short axis.";
  previews = true;

  getEdit(released) {
    const [points] = this.getPolylines();
    return released && points ? { kind: "trace", frame: this.frame, points } : null;
  }
}

export class OutlineTool extends StrokeTool {
  static label = "Outline";
  static key = "o";
  hint = "Draw around the cavity in two or more views, then track again.";

  getEdit() {
    const outlines = this.getPolylines();
    return outlines.length >= 2 ? { kind: "outlines", frame: this.frame, outlines } : null;
  }
}

export class LandmarkTool {
  static label = "Landmarks";
  static key = "a";
  frame = null;
  #points = [];

  get hint() {
    if (!this.#points.length) return "Click the apex of the cavity.";
    return this.#points.length < 3
      ? "Click the mitral hinge on each side of one view."
      : "Track again, or first add the hinges in other views.";
  }

  get overlay() {
    return { points: this.#points };
  }

  press(slice, point, { views, frame }) {
    if (frame !== this.frame) this.reset();
    [this.frame, this.view] = [frame, views[slice.index]];
    this.#points.push(toMillimeters(this.view, point));
    return true;
  }

  move(_, point) {
    this.#points.splice(-1, 1, toMillimeters(this.view, point));
  }

  getEdit() {
    const [apex, ...ring] = this.#points;
    return ring.length >= 2 ? { kind: "landmarks", frame: this.frame, apex, ring: ring.slice(-24) } : null;
  }

  reset() {
    this.#points = [];
  }
}

export const TOOLS = [DragTool, TraceTool, LandmarkTool, OutlineTool];
