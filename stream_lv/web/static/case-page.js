// One case: playback, the editing tools, and the queue of changes.

import { requestJson, requireReader } from "./api.js";
import {
  bindKeys,
  createBadge,
  createButton,
  createElement as h,
  formatNumber,
  setChildren,
  showError,
} from "./dom.js";
import { DragTool, TOOLS } from "./edit-tools.js";
import { toMillimeters } from "./geometry.js";
import { ScenePanels } from "./panels.js";
import { Player } from "./player.js";
import { ReviewPanel } from "./review-panel.js";
import { createSlider, ViewControls } from "./view-controls.js";
import { findNeighbors } from "./worklist-page.js";

export async function showCase(page, caseId) {
  const url = `/api/cases/${encodeURIComponent(caseId)}`;
  const data = await requestJson(url);
  if (page.signal.aborted) return;
  const casePage = new CasePage(page, url, data);
  casePage.showNeighbors(await findNeighbors(caseId));
}

class CasePage {
  #shown = null; // the frame on screen, as the player loaded it
  #preview = null; // contours that replace those of #shown until the edit's own arrive
  #previewState = "idle";
  #gestureSlice = null;
  #queue = Promise.resolve();
  #pendingCount = 0;
  #reloadCount = 0;
  #neighbors = {};
  #options = { wholeBeat: false, showAutomatic: false, showContours: true };

  constructor(page, url, data) {
    Object.assign(this, { page, url, data });
    this.tool = data.views.length === 4 ? new DragTool() : null;
    this.player = new Player(url, data.curve, (frame) => this.#showFrame(frame), page.signal);
    this.panels = new ScenePanels(page, {
      onSeek: (frame) => this.#seek(frame),
      onScaleChange: () => this.player.invalidateGeometry(this.panels.scaleSelect.value),
    });
    this.controls = new ViewControls({
      onViewsChange: (views) => this.player.setViews(views),
      onDisplayChange: () => this.#drawSlices(),
      onRotationEdit: (fields) => this.#submitEdit({ kind: "rotation", ...fields }),
    });
    this.review = new ReviewPanel(page.settings.measures, (change) => this.#submit(change));
    [this.hint, this.frameLabel, this.heading, this.pager] = [
      h("div", { class: "hint", role: "status" }),
      h("span", { class: "frame-label" }),
      h("div", { class: "heading" }),
      h("div", { class: "group" }),
    ];
    const [toolbar, timeline] = this.#createControls();
    setChildren(page.header, this.heading, this.pager);
    setChildren(
      page.main,
      h(
        "div",
        { class: "workspace" },
        toolbar,
        this.hint,
        this.panels.element,
        timeline,
        this.controls.element,
      ),
      this.review.element,
    );
    for (const slice of this.panels.slices) this.#bindPointer(slice);
    addEventListener("beforeunload", (event) => this.#pendingCount && event.preventDefault(), {
      signal: page.signal,
    });
    this.player.position = Math.max(
      0,
      data.curve.findIndex(([frame]) => frame === data.marks.ED),
    );
    this.#adopt(data, true);
  }

  showNeighbors(neighbors) {
    this.#neighbors = neighbors;
    setChildren(
      this.pager,
      createButton("‹", "Previous case (P)", () => this.#openCase("previous"), {
        disabled: !neighbors.previous,
      }),
      neighbors.index >= 0 && h("span", { class: "muted" }, `${neighbors.index + 1} of ${neighbors.count}`),
      createButton("›", "Next case (N)", () => this.#openCase("next"), { disabled: !neighbors.next }),
    );
  }

  #openCase(direction) {
    if (this.#neighbors[direction]) location.hash = `#/case/${this.#neighbors[direction]}`;
  }

  #createControls() {
    const keys = {
      arrowleft: () => (this.player.step(-1), this.#updateControls()),
      arrowright: () => (this.player.step(1), this.#updateControls()),
      n: () => this.#openCase("next"),
      p: () => this.#openCase("previous"),
      v: () => this.controls.toggleVolume(),
      r: () => this.controls.reset(),
      escape: () => this.#cancelGesture(),
    };
    this.buttons = [];
    /** `getState` gives {pressed, disabled, hidden, label}. */
    const addButton = (label, title, key, action, getState = () => ({})) => {
      const onclick = () => (action(), this.#updateControls(), this.#drawSlices());
      const button = createButton(
        label,
        key ? `${title} (${key === " " ? "Space" : key.toUpperCase()})` : title,
        onclick,
      );
      if (key) keys[key] = () => !button.hidden && button.click();
      this.buttons.push([button, getState]);
      return button;
    };
    const addToggle = (label, title, key, option, isDisabled = () => false) =>
      addButton(
        label,
        title,
        key,
        () => (this.#options[option] = !this.#options[option]),
        () => ({ pressed: this.#options[option], disabled: isDisabled() }),
      );
    const isLocked = () => this.data.locked_frames.includes(this.#shown?.frame);
    const namePhase = (key) => () =>
      this.#submitEdit({ kind: "phases", ...this.data.named_frames, [key]: this.#pause() });
    const group = (...children) => h("div", { class: "group" }, children);

    const [min, value, max] = this.page.settings.radius_mm;
    this.radius = createSlider("Radius", {
      min,
      max,
      value,
      unit: " mm",
      title: "How far a drag deforms the wall",
    });
    const onchange = (total) =>
      this.#submit(() => ({
        action: "edit",
        edit: { kind: "offset", offset_mm: total - this.data.offset_mm },
      }));
    this.offset = createSlider("Border", {
      min: -5,
      max: 5,
      step: 0.5,
      value: 0,
      unit: " mm",
      title: "Move the whole endocardium in or out, in every unlocked frame",
      onchange,
    });
    const tools = TOOLS.map((Tool) =>
      addButton(
        Tool.label,
        `${Tool.label} tool`,
        Tool.key,
        () => this.#selectTool(Tool),
        () => ({ pressed: this.tool instanceof Tool }),
      ),
    );
    const trackAgain = addButton(
      "Track again",
      "Track the loop again from these points",
      "enter",
      () => this.#commitTool(),
      () => ({ hidden: !this.tool || this.tool.previews, disabled: !this.tool?.getEdit() }),
    );
    trackAgain.classList.add("primary");
    const toolbar = h(
      "div",
      { class: "toolbar" },
      group(tools, trackAgain),
      group(
        addToggle("Whole beat", "Apply edits to every unlocked frame", "w", "wholeBeat"),
        this.radius.element,
        this.offset.element,
      ),
      group(
        addButton(
          "Undo",
          "Undo",
          "z",
          () => this.#submit({ action: "undo" }),
          () => ({ disabled: !this.data.edit_count }),
        ),
        addButton(
          "Redo",
          "Redo",
          "y",
          () => this.#submit({ action: "redo" }),
          () => ({ disabled: !this.data.can_redo }),
        ),
      ),
    );
    const undo = keys.z;
    keys.z = (event) => (event.shiftKey ? keys.y() : undo());
    this.controls.toggles.append(
      addToggle("Contours", "Show the contours", "c", "showContours"),
      addToggle(
        "Automatic",
        "Overlay the automatic endocardium",
        "x",
        "showAutomatic",
        () => !this.data.edit_count,
      ),
    );
    const goTo = (label, key) =>
      addButton(
        label,
        `Go to ${label}`,
        key,
        () => this.#seek(this.data.marks[label]),
        () => ({ disabled: this.data.marks[label] == null }),
      );
    const isUnnamed = () => Object.values(this.data.named_frames).every((frame) => frame == null);
    const timeline = h(
      "section",
      { class: "card timeline" },
      h(
        "div",
        { class: "transport" },
        group(
          addButton(
            "Pause",
            "Play or pause",
            " ",
            () => (this.player.playing = !this.player.playing),
            () => ({ label: this.player.playing ? "Pause" : "Play" }),
          ),
          goTo("ED", "1"),
          goTo("ES", "2"),
          this.frameLabel,
        ),
        group(
          addButton("Set ED", "Use this frame as end diastole", null, namePhase("ed_frame")),
          addButton("Set ES", "Use this frame as end systole", null, namePhase("es_frame")),
          addButton(
            "Auto",
            "Select ED and ES automatically",
            null,
            () => this.#submitEdit({ kind: "phases" }),
            () => ({ disabled: isUnnamed() }),
          ),
          addButton(
            "Lock",
            "Protect this frame from edits",
            "l",
            () => this.#submitEdit({ kind: "lock", frame: this.#pause(), locked: !isLocked() }),
            () => ({ pressed: isLocked() }),
          ),
        ),
      ),
      this.panels.volumeChart.element,
    );
    bindKeys(keys, this.page.signal);
    return [toolbar, timeline];
  }

  #updateControls() {
    for (const [button, getState] of this.buttons) {
      const { pressed = null, disabled = false, hidden = false, label = button.textContent } = getState();
      Object.assign(button, { disabled, hidden: Boolean(hidden), ariaPressed: pressed });
      if (label !== button.textContent) button.textContent = label;
    }
    const scope = this.#options.wholeBeat
      ? "Every unlocked frame follows."
      : "Other keyframes (ED, ES and edited frames) stay.";
    const idle = this.controls.showsVolume
      ? "Click or scroll until a view runs along the ventricle, then use Landmarks or Outline."
      : "Select a tool to correct the contours.";
    const hint = this.#pendingCount ? "Applying…" : this.tool ? `${this.tool.hint} ${scope}` : idle;
    if (hint !== this.hint.textContent) this.hint.textContent = hint;
    this.page.main.ariaBusy = this.#pendingCount > 0;
  }

  #seek(frame) {
    this.player.seek(frame);
    this.#updateControls();
  }

  /** Stop at the frame on screen, and return its index. */
  #pause() {
    this.#seek(this.#shown?.frame);
    return this.player.frame;
  }

  #selectTool(Tool) {
    this.tool = this.tool instanceof Tool ? null : new Tool();
    this.#pause();
  }

  #adopt(data, realign) {
    realign ||= data.realignment_count !== this.data.realignment_count;
    this.data = data;
    document.title = `${data.title} · stream-lv`;
    setChildren(
      this.heading,
      h("h1", { title: data.title }, data.title),
      data.patient_name && h("span", {}, data.patient_name),
      createBadge(data.state, `tracking: ${data.state.replace("no-lv", "no LV")}`),
    );
    this.offset.set(data.offset_mm);
    this.panels.update(data);
    this.review.update(data);
    this.controls.setDefaultViews(data.views, data.volume_views);
    if (realign) this.controls.reset();
    else this.player.invalidateGeometry();
    this.#updateControls();
  }

  #showFrame(shown) {
    if (
      shown.frame !== this.#shown?.frame ||
      shown.views !== this.#shown?.views ||
      !(this.#gestureSlice || this.#pendingCount)
    )
      this.#preview = null;
    this.#shown = shown;
    this.#drawSlices();
    this.panels.setFrame(shown.frame);
    this.panels.mesh.show(shown.mesh, this.controls.referenceView);
    const volume = this.data.curve[this.player.position][2];
    this.frameLabel.textContent = `frame ${shown.frame} · ${volume == null ? shown.status : `${formatNumber(volume, 0)} ml`}`;
    this.#updateControls();
    this.page.main.dispatchEvent(new CustomEvent("framedrawn", { detail: shown }));
  }

  #drawSlices() {
    if (!this.#shown) return;
    const { views, image, contours, automatic_contours: automatic, status, points, frame } = this.#shown;
    const { showContours, showAutomatic } = this.#options;
    const overlay = (this.tool?.frame ?? frame) === frame ? this.tool?.overlay : null;
    const state = {
      ...overlay,
      views,
      image,
      contours: showContours ? (this.#preview ?? contours) : null,
      automaticContours: showAutomatic ? automatic : null,
      doubtful: status === "doubtful",
      oriented: this.data.oriented,
      rotated: this.controls.angle.get() !== 0,
      filter: this.controls.filter,
      showHandles: this.tool instanceof DragTool,
      points: [...(showContours ? points : []), ...(overlay?.points ?? [])],
    };
    for (const slice of this.panels.slices) slice.draw(state);
  }

  #bindPointer(slice) {
    const { canvas } = slice;
    const getContext = () => ({
      ...this.#shown,
      contours: this.#options.showContours ? (this.#preview ?? this.#shown.contours) : null,
      radiusMm: this.radius.get(),
    });
    canvas.onpointerdown = (event) => {
      const view = this.#shown?.views[slice.index];
      if (event.button || !event.isPrimary || !view) return;
      const point = slice.toViewCoordinates(event);
      this.controls.activateView(slice.index);
      if (this.tool?.press(slice, point, getContext())) {
        [this.#gestureSlice, this.player.prefetching] = [slice, false];
        canvas.setPointerCapture(event.pointerId);
        this.#pause();
      } else if (this.controls.showsVolume) this.controls.intersectAt(toMillimeters(view, point));
    };
    canvas.onpointermove = (event) => {
      if (!event.isPrimary || !this.#shown) return;
      if (this.#gestureSlice !== slice) {
        canvas.style.cursor = !this.tool?.pick
          ? "crosshair"
          : this.tool.pick(slice, slice.toViewCoordinates(event), getContext())
            ? "grab"
            : "";
        return;
      }
      for (const each of event.getCoalescedEvents?.() ?? [])
        this.tool.move(slice, slice.toViewCoordinates(each));
      this.tool.move(slice, slice.toViewCoordinates(event));
      this.#drawSlices();
      if (this.tool.previews) this.#requestPreview();
    };
    canvas.onpointerup = () => {
      if (this.#gestureSlice !== slice) return;
      [this.#gestureSlice, this.player.prefetching] = [null, true];
      if (this.tool.previews) this.#commitTool();
      this.#updateControls();
    };
    canvas.onpointercancel = () => this.#cancelGesture();
    const onWheel = (event) => {
      event.preventDefault();
      if (!this.#gestureSlice)
        this.controls.shiftView(slice.index, Math.max(-2, Math.min(2, event.deltaY / 25)));
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
  }

  #cancelGesture() {
    [this.#gestureSlice, this.#preview, this.player.prefetching] = [null, null, true];
    this.tool?.reset();
    this.#updateControls();
    this.#drawSlices();
  }

  /** One request at a time. Pointer moves during a request are coalesced into the next. */
  async #requestPreview() {
    if (this.#previewState !== "idle") return void (this.#previewState = "outdated");
    const edit = this.tool?.getEdit(false);
    if (!edit) return;
    this.#previewState = "requested";
    try {
      const { contours } = await requestJson(`${this.url}/preview`, { edit, views: this.#shown.views });
      if ((this.#gestureSlice || this.#pendingCount) && edit.frame === this.#shown.frame) {
        this.#preview = contours;
        this.#drawSlices();
        this.page.main.dispatchEvent(new CustomEvent("previewdrawn"));
      }
    } catch {
      // The error recurs when the edit is committed, and is shown then.
    }
    const outdated = this.#previewState === "outdated";
    this.#previewState = "idle";
    if (outdated) this.#requestPreview();
  }

  #commitTool() {
    const edit = this.tool.getEdit(true);
    this.tool.reset();
    if (!this.tool.previews) this.tool = new DragTool();
    if (edit) this.#submitEdit({ ...edit, whole_beat: this.#options.wholeBeat });
    else this.#drawSlices();
  }

  #submitEdit(edit) {
    return this.#submit({ action: "edit", edit });
  }

  /** Send changes in order. `change` may be a function, which is called when its turn comes. */
  #submit(change) {
    const reloadCount = this.#reloadCount;
    this.#pendingCount++;
    this.#updateControls();
    return (this.#queue = this.#queue.then(async () => {
      let [data, succeeded] = [this.data, false];
      try {
        // A change that was queued before a conflict refers to a version that the reader has not seen.
        if (reloadCount === this.#reloadCount) {
          const reader = await requireReader();
          data = await requestJson(`${this.url}/changes`, {
            revision: data.revision,
            reader,
            ...(typeof change === "function" ? change() : change),
          });
          succeeded = true;
        }
      } catch (error) {
        showError(error);
        if (error.status === 409) {
          data = await requestJson(this.url).catch(() => data);
          this.#reloadCount++;
        }
      }
      this.#pendingCount--;
      if (!this.page.signal.aborted) this.#adopt(data, false);
      return succeeded;
    }));
  }
}
