// The panels that the case page and the live page share.

import { FrameChart } from "./charts.js";
import {
  capitalize,
  createElement as h,
  createEnlargeButton,
  formatNumber,
  setChildren,
  setOptions,
} from "./dom.js";
import { MeshView } from "./mesh-view.js";
import { SliceView } from "./slice-view.js";

const PRIMARY_MEASURES = { ef_percent: "EF", edv_ml: "EDV", esv_ml: "ESV" };
const SERIES_COLORS = ["#ffc83d", "#45d0e8", "#ff6fd8", "#3ecf8e"];

export class ScenePanels {
  #scene = null;
  #bullsEyeSvg = null;

  constructor({ settings, signal }, { onSeek, onScaleChange }) {
    this.slices = [0, 1, 2, 3].map((index) => new SliceView(index));
    this.mesh = new MeshView(settings.mesh_shape, signal);
    this.volumeChart = new FrameChart(onSeek);
    this.strainChart = new FrameChart(onSeek);
    this.scaleSelect = h("select", {
      "aria-label": "Bull's-eye measure",
      onchange: () => (this.update(this.#scene), onScaleChange?.()),
    });
    this.chartSelect = h("select", {
      "aria-label": "Strain curves",
      onchange: () => this.update(this.#scene),
    });
    this.bullsEye = h("div", { class: "bulls-eye-frame" });
    this.legend = h("div", { class: "legend" });
    this.element = h(
      "div",
      { class: "panels" },
      this.slices.map((slice) => slice.element),
      this.mesh.element,
      h("section", { class: "card regional" }, this.scaleSelect, this.bullsEye, createEnlargeButton()),
      h(
        "section",
        { class: "card strain" },
        this.chartSelect,
        this.strainChart.element,
        this.legend,
        createEnlargeButton(),
      ),
    );
  }

  /** Show the values that are the same in every frame. */
  update(scene) {
    this.#scene = scene;
    const { bulls_eyes: bullsEyes, strain_charts: charts } = scene;
    setOptions(
      this.scaleSelect,
      bullsEyes.length ? bullsEyes.map(({ field, title }) => [field, title]) : [["", "No regional measures"]],
    );
    setOptions(
      this.chartSelect,
      charts.length ? charts.map(({ title }) => [title, title]) : [["", "No strain curves"]],
    );
    const svg = bullsEyes.find(({ field }) => field === this.scaleSelect.value)?.svg;
    if (svg !== this.#bullsEyeSvg)
      setChildren(
        this.bullsEye,
        svg && new DOMParser().parseFromString(svg, "image/svg+xml").documentElement,
      );
    this.#bullsEyeSvg = svg;

    const marks = Object.entries(scene.marks).map(([label, frame]) => ({ label, frame }));
    const chart = charts.find(({ title }) => title === this.chartSelect.value);
    const entries = Object.entries(chart?.series ?? {});
    const hasLegend = entries.length <= SERIES_COLORS.length;
    const series = entries.map(([name, values], index) => ({
      name,
      values,
      color: hasLegend ? SERIES_COLORS[index] : `hsl(${(360 * index) / entries.length} 70% 65%)`,
    }));
    this.strainChart.draw(chart && { frames: chart.frames, series, marks });
    setChildren(
      this.legend,
      hasLegend
        ? series.map(({ name }, index) => h("span", { class: `series-${index}` }, name))
        : "Point at a curve for its segment",
    );

    const [frames, times, volumes] = [0, 1, 2].map((column) => scene.curve.map((row) => row[column]));
    const automatic = scene.edit_count
      ? [{ name: "Automatic", values: scene.automatic_volumes, color: "#c3ccd9", dashed: true }]
      : [];
    const locked = scene.locked_frames ?? [];
    marks.push(...locked.map((frame) => ({ frame, label: "■", class: "locked" })));
    marks.push(
      ...(scene.keyframes ?? [])
        .filter((frame) => !locked.includes(frame))
        .map((frame) => ({ frame, label: "◆", class: "keyframe" })),
    );
    this.volumeChart.draw({
      frames,
      times,
      marks,
      ecg: scene.ecg,
      series: [...automatic, { name: "Cavity volume", values: volumes, color: SERIES_COLORS[0] }],
    });
  }

  setFrame(frame) {
    this.volumeChart.setFrame(frame);
    this.strainChart.setFrame(frame);
  }
}

export const renderReasons = (reasons) =>
  reasons.length > 0 &&
  h(
    "ul",
    { class: "reasons" },
    reasons.map((reason) => h("li", {}, capitalize(reason))),
  );

/** The headline numbers and the table of measures. With `automatic`, both sets stand side by side. */
export function renderMeasures(definitions, scene, automatic) {
  const format = (values, key) => formatNumber(values[key], definitions[key].decimals);
  const tiles = Object.entries(PRIMARY_MEASURES).map(([key, label]) =>
    h(
      "div",
      { "data-measure": key },
      h("span", { class: "muted" }, `${label}, ${definitions[key].unit}`),
      h("strong", {}, format(scene.values, key)),
      automatic && h("span", { class: "muted" }, `auto ${format(automatic, key)}`),
    ),
  );
  const keys = Object.keys(definitions).filter(
    (key) => scene.values[key] != null || automatic?.[key] != null,
  );
  const rows = keys.map((key) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        definitions[key].label,
        h("span", { class: "muted" }, `\u00a0${definitions[key].unit}`),
      ),
      automatic && h("td", { class: "muted" }, format(automatic, key)),
      h("td", {}, format(scene.values, key)),
    ),
  );
  const missing = Map.groupBy(
    Object.keys(scene.unavailable).filter((key) => key in definitions),
    (key) => scene.unavailable[key],
  );
  const notes = [...missing].map(([reason, names]) => {
    const labels = names.map((key) => definitions[key].label);
    const subject = labels[0] + (labels.length > 1 ? ` and ${labels.length - 1} more` : "");
    return h("p", { class: "muted note", title: labels.join("\n") }, h("b", {}, subject), `: ${reason}`);
  });
  const head =
    automatic && h("thead", {}, h("tr", {}, h("th"), h("th", {}, "Auto"), h("th", {}, "Corrected")));
  return {
    headline: [h("div", { class: "caption muted" }, scene.caption), h("div", { class: "tiles" }, tiles)],
    table: [
      h("table", { class: "measures" }, head, h("tbody", {}, rows)),
      notes.length > 0 && h("h2", { class: "note" }, "Not measured"),
      notes,
    ],
  };
}
