// Views are squares in LPS mm: {name, center, right, down, size_mm}. Their 2D coordinates run from 0 to 1.

import { clamp } from "./dom.js";

export const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);
export const addScaled = (a, b, factor) => a.map((value, index) => value + factor * b[index]);
export const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];
export const getDistance = (a, b) => Math.hypot(...addScaled(a, b, -1));
export const getNormal = (view) => cross(view.right, view.down);
export const getDepth = (view, point) => dot(addScaled(point, view.center, -1), getNormal(view));

export function toMillimeters(view, [u, v]) {
  const point = addScaled(
    addScaled(view.center, view.right, (u - 0.5) * view.size_mm),
    view.down,
    (v - 0.5) * view.size_mm,
  );
  return point.map((value) => Math.round(100 * value) / 100);
}

export function projectPoint(view, point) {
  const offset = addScaled(point, view.center, -1);
  return [view.right, view.down].map((axis) => 0.5 + dot(offset, axis) / view.size_mm);
}

/** Rotate the standard views about the long axis. Positive is from the first view toward the second. */
export function rotateViews(views, angleDeg) {
  const axis = views[0].down;
  const angle = (Math.sign(dot(cross(views[0].right, views[1].right), axis)) * angleDeg * Math.PI) / 180;
  const rotate = (vector) => {
    const radial = addScaled(vector, axis, -dot(vector, axis));
    return addScaled(addScaled(vector, radial, Math.cos(angle) - 1), cross(axis, vector), Math.sin(angle));
  };
  return views.map((view) => ({ ...view, right: rotate(view.right), down: rotate(view.down) }));
}

export function getSegmentDistance(point, start, end) {
  const step = addScaled(end, start, -1);
  const fraction = clamp(dot(addScaled(point, start, -1), step) / (dot(step, step) || 1), 0, 1);
  return getDistance(point, addScaled(start, step, fraction));
}

export const getContourDistance = (point, contours) =>
  Math.min(
    ...contours.flatMap((line) =>
      line.map((start, index) => getSegmentDistance(point, start, line.at(index - 1))),
    ),
  );
