// One image view: its part of the image strip, the contours, and what a tool is drawing.

import { capitalize, createElement as h, createEnlargeButton } from "./dom.js";
import { dot, getDepth, getNormal, projectPoint } from "./geometry.js";

const COLORS = { atrium: "#9be564", epi: "#45d0e8", endo: "#ffc83d" };
const EDIT_COLOR = "#ff6fd8";
const MAX_DEPTH_MM = 3;
const WALLS = {
  "4-chamber": ["inferoseptal", "anterolateral"],
  "2-chamber": ["inferior", "anterior"],
  "3-chamber": ["inferolateral", "anteroseptal"],
  "short axis": ["septal", "lateral"],
};

export class SliceView {
  #state = {};

  constructor(index) {
    this.index = index;
    this.canvas = h("canvas");
    this.title = h("span", { class: "view-title" });
    this.walls = ["left", "right"].map((side) => h("span", { class: `wall ${side}` }));
    this.element = h(
      "section",
      { class: `slice slice-${index}` },
      this.canvas,
      this.title,
      this.walls,
      createEnlargeButton(),
    );
    new ResizeObserver(() => this.draw(this.#state)).observe(this.canvas);
  }

  /** The side of the view's square in CSS pixels. A narrow panel crops it at the sides. */
  get side() {
    return Math.min(this.canvas.clientHeight, 1.3 * this.canvas.clientWidth);
  }

  toViewCoordinates(event) {
    const box = this.canvas.getBoundingClientRect();
    return [
      0.5 + (event.clientX - box.x - box.width / 2) / this.side,
      0.5 + (event.clientY - box.y - box.height / 2) / this.side,
    ];
  }

  draw(state) {
    this.#state = state;
    const { canvas, side, index } = this;
    const {
      views,
      image,
      contours,
      automaticContours,
      doubtful,
      oriented,
      rotated,
      filter,
      showHandles,
      points = [],
      strokes = [],
      circle,
    } = state;
    const view = views?.[index];
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) =>
      Math.round(size * devicePixelRatio),
    );
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    const named = view?.name in WALLS;
    const title = view
      ? capitalize(view.name) +
        (named && index < 3 ? (rotated ? " · rotated" : oriented ? "" : " · rotation uncertain") : "")
      : "";
    if (this.title.textContent !== title) this.title.textContent = title;
    this.walls.forEach((label, position) => {
      const text = named && oriented && !rotated ? WALLS[view.name][position] : "";
      if (label.textContent !== text) label.textContent = text;
    });
    if (!view || !side) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    this.#drawRuler(context, view);
    context.translate((canvas.clientWidth - side) / 2, (canvas.clientHeight - side) / 2);
    if (image) {
      context.save();
      context.globalCompositeOperation = "destination-over";
      if (filter) context.filter = filter;
      context.drawImage(
        image,
        index * image.height + 0.5,
        0.5,
        image.height - 1,
        image.height - 1,
        0,
        0,
        side,
        side,
      );
      context.restore();
    }
    context.lineJoin = "round";
    const stroke = (line, color, { dash = [], closed = true, lineWidth = 1.7 } = {}) => {
      context.beginPath();
      for (const [u, v] of line) context.lineTo(u * side, v * side);
      if (closed) context.closePath();
      context.setLineDash(dash);
      Object.assign(context, { strokeStyle: color, lineWidth });
      context.stroke();
    };
    const mark = ([u, v], color, radius) => {
      context.beginPath();
      context.arc(u * side, v * side, radius, 0, 2 * Math.PI);
      context.setLineDash([]);
      Object.assign(context, { fillStyle: color, strokeStyle: "#000", lineWidth: 1.2 });
      context.fill();
      context.stroke();
    };
    this.#drawCrossings(views, stroke);
    for (const line of automaticContours?.[index].endo ?? [])
      stroke(line, "#fff", { dash: [2, 4], lineWidth: 1.3 });
    for (const [name, color] of Object.entries(contours ? COLORS : {})) {
      for (const line of contours[index][name]) stroke(line, color, { dash: doubtful ? [7, 3] : [] });
    }
    if (showHandles) for (const hinge of contours?.[index].hinges ?? []) mark(hinge, COLORS.endo, 4.5);
    const isInPlane = (point) => Math.abs(getDepth(view, point)) < MAX_DEPTH_MM;
    for (const point of points.filter(isInPlane)) mark(projectPoint(view, point), EDIT_COLOR, 3.5);
    for (const line of strokes.filter((each) => each.every(isInPlane))) {
      stroke(
        line.map((point) => projectPoint(view, point)),
        EDIT_COLOR,
        { closed: false },
      );
    }
    if (circle?.index === index) {
      context.beginPath();
      context.arc(
        ...circle.center.map((value) => value * side),
        (circle.radiusMm * side) / view.size_mm,
        0,
        2 * Math.PI,
      );
      context.setLineDash([3, 5]);
      Object.assign(context, { strokeStyle: EDIT_COLOR, lineWidth: 1 });
      context.stroke();
    }
  }

  #drawRuler(context, view) {
    const length = (10 * this.side) / view.size_mm;
    Object.assign(context, { fillStyle: "#c3ccd9", font: "10px system-ui, sans-serif" });
    Object.assign(context, { shadowColor: "#000", shadowBlur: 3 });
    context.fillRect(10, 36, 1.5, length);
    context.fillText("1 cm", 15, 39 + length / 2);
    context.shadowBlur = 0;
  }

  /** Ticks at the margin, where the short axis and the long axes cut each other. */
  #drawCrossings(views, stroke) {
    const view = views[this.index];
    const halfWidth = Math.min(0.5, this.canvas.clientWidth / this.side / 2);
    for (const other of views.filter(
      (each, index) => each !== view && (views.length < 4 || [index, this.index].includes(3)),
    )) {
      const [a, b] = [view.right, view.down].map((axis) => dot(axis, getNormal(other)));
      const norm = Math.hypot(a, b);
      if (norm < 0.1) continue;
      const offset = -getDepth(other, view.center) / view.size_mm / norm ** 2;
      const locate = (distance) => [
        0.5 + a * offset - (b / norm) * distance,
        0.5 + b * offset + (a / norm) * distance,
      ];
      for (const sign of [-1, 1])
        stroke([locate(sign * halfWidth), locate(sign * (halfWidth - 0.035))], "#5aa9ff", {
          closed: false,
          lineWidth: 1.3,
        });
    }
  }
}
