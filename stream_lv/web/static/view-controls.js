// How the reader has moved the views: rotation, slice positions, zoom and brightness.

import { clamp, createButton, createElement as h, formatNumber } from "./dom.js";
import { addScaled, getDepth, getNormal, rotateViews } from "./geometry.js";

/** A labeled range input. `set` moves it without firing its handlers. */
export function createSlider(label, { min, max, step = 1, value, unit = "", title, oninput, onchange }) {
  const output = h("output");
  const input = h("input", { type: "range", min, max, step, "aria-label": label });
  const set = (next) => {
    input.value = next;
    output.textContent = unit && formatNumber(Number(next), step < 1 ? 1 : 0) + unit;
  };
  input.oninput = () => (set(input.value), oninput?.(input.valueAsNumber));
  input.onchange = () => onchange?.(input.valueAsNumber);
  set(value);
  return {
    element: h("label", { class: "slider", title }, h("span", {}, label), input, unit && output),
    set,
    get: () => input.valueAsNumber,
  };
}

export class ViewControls {
  #defaultViews = [];
  #standardViews = [];
  #volumeViews = [];
  #shiftsMm = [0, 0, 0, 0];
  #activeIndex = 3;
  showsVolume = false;

  constructor({ onViewsChange, onDisplayChange, onRotationEdit }) {
    const oninput = (this.notify = () => {
      this.saveButton.disabled = !this.angle.get() || this.showsVolume;
      this.volumeButton.ariaPressed = this.showsVolume;
      onViewsChange(this.getViews());
    });
    this.angle = createSlider("Rotate", {
      min: -180,
      max: 180,
      value: 0,
      unit: "°",
      title: "Rotate the views about the long axis",
      oninput,
    });
    this.shift = createSlider("Slice", {
      min: -80,
      max: 80,
      value: 0,
      title: "Move the view that was touched last (wheel)",
      oninput: (value) => this.shiftView(this.#activeIndex, value - this.#shiftsMm[this.#activeIndex]),
    });
    this.zoom = createSlider("Zoom", { min: 0.5, max: 2.5, step: 0.05, value: 1, oninput });
    this.gain = createSlider("Gain", { min: 0.4, max: 3, step: 0.05, value: 1, oninput: onDisplayChange });
    this.saveButton = createButton(
      "Keep",
      "Make these the standard views, and rotate the segments with them",
      () => onRotationEdit({ angle_deg: this.angle.get() }),
    );
    const mirror = createButton("Mirror", "Exchange the anterior and inferior walls", () =>
      onRotationEdit({ angle_deg: this.angle.get(), mirror: true }),
    );
    this.volumeButton = createButton("Volume", "Three planes of the whole volume (V)", () =>
      this.toggleVolume(),
    );
    this.toggles = h(
      "div",
      { class: "group" },
      createButton("Reset", "Reset the views, and center them on the current contours (R)", () =>
        this.reset(),
      ),
      this.volumeButton,
    );
    this.element = h(
      "div",
      { class: "toolbar" },
      h("div", { class: "group" }, this.angle.element, this.saveButton, mirror),
      h("div", { class: "group" }, this.shift.element, this.zoom.element, this.gain.element),
      this.toggles,
    );
  }

  get filter() {
    return this.gain.get() === 1 ? null : `brightness(${this.gain.get()})`;
  }

  /** The 4-chamber view as the server gave it, which the 3D view is aligned to. */
  get referenceView() {
    return this.#standardViews[0];
  }

  /** The views that the next `reset` returns to. Until then they stay still, also under a dragged wall. */
  setDefaultViews(views, volumeViews) {
    this.#defaultViews = views.length === 4 ? views : [];
    this.#volumeViews = volumeViews;
  }

  getViews() {
    const base = this.showsVolume ? this.#volumeViews : rotateViews(this.#standardViews, this.angle.get());
    return base.map((view, index) => ({
      ...view,
      center: addScaled(view.center, getNormal(view), this.#shiftsMm[index]),
      size_mm: view.size_mm / this.zoom.get() / (index === 3 ? 1.3 : 1),
    }));
  }

  activateView(index) {
    this.#activeIndex = index;
    this.shift.set(this.#shiftsMm[index]);
  }

  shiftView(index, distanceMm) {
    this.#shiftsMm[index] = clamp(this.#shiftsMm[index] + distanceMm, -200, 200);
    this.activateView(index);
    this.notify();
  }

  /** Move the volume's planes so that they all pass through a point. */
  intersectAt(point) {
    this.getViews().forEach((view, index) => (this.#shiftsMm[index] += getDepth(view, point)));
    this.notify();
  }

  toggleVolume() {
    if (!this.#standardViews.length || !this.#volumeViews.length) return;
    this.showsVolume = !this.showsVolume;
    this.#shiftsMm.fill(0);
    this.notify();
  }

  reset() {
    this.#standardViews = this.#defaultViews;
    this.showsVolume = !this.#standardViews.length;
    this.#shiftsMm.fill(0);
    for (const [slider, value] of [
      [this.angle, 0],
      [this.zoom, 1],
      [this.gain, 1],
    ])
      slider.set(value);
    this.activateView(this.showsVolume ? 0 : 3);
    this.notify();
  }
}
