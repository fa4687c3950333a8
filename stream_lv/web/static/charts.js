// A line chart over frames, with a cursor. Dragging in it selects a frame.

import { createElement as h, createSvgElement as svg, formatNumber, setChildren } from "./dom.js";

const MARGIN = { left: 38, right: 14, top: 15, bottom: 14 };

/** At most `count` + 1 round values from `low` to `high`. */
function computeTicks(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= (high - low) / count);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

export class FrameChart {
  #chart = null;
  #frame = null;
  #xs = [];
  #cursor = svg("line", { class: "cursor", y1: MARGIN.top - 1, y2: "100%" });

  constructor(onSeek) {
    this.element = h("div", { class: "chart" });
    new ResizeObserver(() => this.draw(this.#chart)).observe(this.element);
    if (!onSeek) return;
    const seek = (event) => {
      const distances = this.#xs.map((x) =>
        Math.abs(x - event.clientX + this.element.getBoundingClientRect().x),
      );
      if (distances.length) onSeek(this.#chart.frames[distances.indexOf(Math.min(...distances))]);
    };
    this.element.classList.add("seekable");
    this.element.onpointerdown = (event) => (this.element.setPointerCapture(event.pointerId), seek(event));
    this.element.onpointermove = (event) => this.element.hasPointerCapture(event.pointerId) && seek(event);
  }

  /**
   * chart: {frames, series: [{name, values, color, dashed}], times, marks: [{frame, label, class}], ecg}.
   * `times` places the frames and the [time, value] pairs of `ecg`. Null values break a line.
   */
  draw(chart) {
    this.#chart = chart;
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!chart?.frames.length || !width) {
      this.#xs = [];
      return void setChildren(this.element);
    }
    const { frames, series, marks = [] } = chart;
    const isTimed = chart.times?.every(
      (time, index) => time != null && (!index || time > chart.times[index - 1]),
    );
    const positions = isTimed ? chart.times : frames.map((_, index) => index);
    const ecg =
      (isTimed && chart.ecg?.filter(([time]) => time >= positions[0] && time <= positions.at(-1))) || [];
    const bottom = height - MARGIN.bottom - (ecg.length ? 20 : 0);
    const toX = (position) =>
      MARGIN.left +
      ((width - MARGIN.left - MARGIN.right) * (position - positions[0])) /
        (positions.at(-1) - positions[0] || 1);
    const values = series.flatMap((each) => each.values).filter((value) => value != null);
    const [low, high] = [Math.min(...values) - 1, Math.max(...values) + 1];
    const ticks = values.length ? computeTicks(low, high, Math.max(4.5, height / 30)) : [];
    const toY = (value) => bottom - ((bottom - MARGIN.top) * (value - low)) / (high - low);
    const xs = (this.#xs = positions.map(toX));
    const buildPath = (line) =>
      line
        .map((value, index) =>
          value == null ? "" : `${line[index - 1] == null ? "M" : "L"}${xs[index]} ${toY(value)}h0`,
        )
        .join("");
    const [ecgLow, ecgHigh] = [Math.min, Math.max].map((extreme) =>
      extreme(...ecg.map(([, value]) => value)),
    );
    const ecgPoints = ecg.map(([time, value]) => [
      toX(time),
      height - 12 - (20 * (value - ecgLow)) / (ecgHigh - ecgLow || 1),
    ]);
    const content = [
      ticks.map((tick) => [
        svg("line", {
          class: "grid",
          x1: MARGIN.left,
          x2: width - MARGIN.right,
          y1: toY(tick),
          y2: toY(tick),
        }),
        svg(
          "text",
          { x: MARGIN.left - 7, y: toY(tick) + 4, "text-anchor": "end" },
          formatNumber(tick, ticks[1] - ticks[0] < 1 ? 1 : 0),
        ),
      ]),
      ecg.length > 0 &&
        svg("polyline", { class: "ecg", points: ecgPoints.join(" ") }, svg("title", {}, "ECG")),
      series.map((each) =>
        svg(
          "path",
          { d: buildPath(each.values), stroke: each.color, "stroke-dasharray": each.dashed && "2 4" },
          svg("title", {}, each.name),
        ),
      ),
      marks
        .filter((mark) => frames.includes(mark.frame))
        .map((mark) =>
          svg(
            "text",
            {
              class: `mark ${mark.class ?? ""}`,
              x: xs[frames.indexOf(mark.frame)],
              y: mark.class ? height - 2 : 10,
            },
            mark.label,
          ),
        ),
      this.#cursor,
    ];
    setChildren(this.element, svg("svg", { width, height }, content));
    this.setFrame(this.#frame);
  }

  setFrame(frame) {
    this.#frame = frame;
    const x = this.#xs[this.#chart?.frames.indexOf(frame)] ?? -10;
    this.#cursor.setAttribute("transform", `translate(${x})`);
  }
}
