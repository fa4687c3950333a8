// Playback of a stored case, with a cache of the images and contours ahead of the current frame.

import { decodeImage, requestJson } from "./api.js";
import { clamp, showError } from "./dom.js";

const PREFETCH_FRAMES = 96;
const MAX_REQUESTS = 3;
const IMAGE_PIXELS = 352;
const UNTIMED_STEP_MS = 1000 / 15;

export class Player {
  position = 0;
  playing = true;
  prefetching = true;
  #images = new Map(); // by frame index; undefined while the request is in flight
  #geometry = new Map();
  #requestCount = 0;
  #dueMs = null;
  #views = [];
  #scale = "";

  /** `curve` has a [frame, time in s, volume] row for each frame. `onFrame` draws a loaded frame. */
  constructor(caseUrl, curve, onFrame, signal) {
    Object.assign(this, { caseUrl, curve, onFrame, signal });
    requestAnimationFrame((nowMs) => this.#tick(nowMs));
  }

  get frame() {
    return this.curve[this.position]?.[0];
  }

  setViews(views) {
    this.#views = views;
    this.#images = new Map();
    this.invalidateGeometry();
  }

  invalidateGeometry(scale = this.#scale) {
    this.#scale = scale;
    this.#geometry = new Map();
    this.#load();
  }

  seek(frame) {
    this.playing = false;
    const position = this.curve.findIndex((row) => row[0] === frame);
    if (position >= 0) this.position = position;
    this.#show();
  }

  step(count) {
    this.seek(this.curve.at((this.position + count) % this.curve.length)?.[0]);
  }

  #isLoaded(frame) {
    return this.#images.get(frame) !== undefined && this.#geometry.get(frame) !== undefined;
  }

  #show() {
    const { frame } = this;
    if (this.#isLoaded(frame))
      this.onFrame({ views: this.#views, image: this.#images.get(frame), ...this.#geometry.get(frame) });
    this.#load();
  }

  #getDurationMs() {
    const index = clamp(this.position, 0, this.curve.length - 2);
    const stepMs = 1000 * (this.curve[index + 1][1] - this.curve[index][1]);
    return this.curve.length < 3 ? 500 : stepMs > 0 ? clamp(stepMs, 1, 500) : UNTIMED_STEP_MS;
  }

  #tick(nowMs) {
    if (this.signal.aborted) return;
    requestAnimationFrame((time) => this.#tick(time));
    if (!this.playing || this.curve.length < 2) return void (this.#dueMs = null);
    if (this.#dueMs === null || nowMs - this.#dueMs > 500) this.#dueMs = nowMs + this.#getDurationMs();
    const before = this.position;
    while (nowMs >= this.#dueMs) {
      const next = (this.position + 1) % this.curve.length;
      if (!this.#isLoaded(this.curve[next][0])) {
        this.#dueMs = nowMs;
        break;
      }
      this.position = next;
      this.#dueMs += this.#getDurationMs();
    }
    if (this.position !== before) this.#show();
  }

  #load() {
    if (this.signal.aborted || !this.#views.length) return;
    const count = Math.min(this.curve.length, PREFETCH_FRAMES);
    const upcoming = Array.from(
      { length: count },
      (_, offset) => this.curve[(this.position + offset) % this.curve.length][0],
    );
    const views = this.#views;
    for (const frame of this.prefetching ? upcoming : upcoming.slice(0, 1)) {
      this.#fetch(this.#geometry, frame, () =>
        requestJson(`${this.caseUrl}/geometry`, { frame, views, scale: this.#scale }),
      );
      this.#fetch(this.#images, frame, async () => {
        const { image } = await requestJson(`${this.caseUrl}/image`, { frame, views, pixels: IMAGE_PIXELS });
        return image && decodeImage(image);
      });
    }
    for (const cache of [this.#images, this.#geometry].filter((each) => each.size > 1.5 * PREFETCH_FRAMES)) {
      for (const frame of cache.keys()) if (!upcoming.includes(frame)) cache.delete(frame);
    }
  }

  async #fetch(cache, frame, request) {
    if (cache.has(frame) || this.#requestCount >= MAX_REQUESTS) return;
    cache.set(frame, undefined);
    this.#requestCount++;
    try {
      cache.set(frame, await request());
    } catch (error) {
      if (!this.signal.aborted) showError(error);
      if (error.status === 422 && cache === this.#images) cache.set(frame, null);
      else await new Promise((resolve) => setTimeout(resolve, 2000)).then(() => cache.delete(frame));
    }
    this.#requestCount--;
    if (frame === this.frame && !this.signal.aborted) this.#show();
    else this.#load();
  }
}
