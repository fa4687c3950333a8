// The live stream. The page requests each scene after drawing the last, so it never builds a queue.

import { decodeImage } from "./api.js";
import { createBadge, createElement as h, formatNumber, setChildren } from "./dom.js";
import { renderMeasures, renderReasons, ScenePanels } from "./panels.js";

const TIMEOUT_MS = 1500; // three missed heartbeats
const RECONNECT_MS = 1000;

export function showLive(page) {
  const { main, header, settings, signal } = page;
  document.title = "Live · stream-lv";
  const panels = new ScenePanels(page, {});
  const [heading, rates, summary, table] = [
    h("div", { class: "heading" }),
    h("div", { class: "tiles rates" }),
    h("div"),
    h("div"),
  ];
  const timeline = h(
    "section",
    { class: "card timeline" },
    h("h2", {}, "Cavity volume, ml"),
    panels.volumeChart.element,
  );
  const aside = h(
    "aside",
    {},
    h("section", { class: "card" }, rates),
    h("section", { class: "card values" }, summary),
    h("section", { class: "card values details" }, table),
  );
  setChildren(header, heading);
  setChildren(main, h("div", { class: "workspace" }, panels.element, timeline), aside);
  let [scene, socket, timeout, lastValues] = [];

  function showStatus() {
    const title = [scene.source, scene.state !== "waiting" && scene.title].filter(Boolean).join(" · ");
    setChildren(
      heading,
      h("h1", {}, title || "Live"),
      createBadge(scene.state),
      scene.final_status && createBadge(scene.final_status),
    );
    main.classList.toggle("stale", scene.stale && scene.state !== "finished");
    const figures = [
      ["Volumes/s", scene.rates?.volumes_per_s],
      ["Latency, ms", scene.rates?.latency_ms],
      ["Dropped", scene.rates?.dropped],
    ];
    setChildren(
      rates,
      figures.map(([label, value]) =>
        h("div", {}, h("span", { class: "muted" }, label), h("strong", {}, formatNumber(value, 0))),
      ),
    );
    const values = JSON.stringify([scene.values, scene.reasons, scene.caption]);
    if (values === lastValues) return;
    lastValues = values;
    const measures = renderMeasures(settings.measures, scene, null);
    setChildren(summary, measures.headline, renderReasons(scene.reasons.filter(Boolean)));
    setChildren(table, measures.table);
  }

  function showDisconnected() {
    if (signal.aborted) return;
    const caption = scene ? "Last values seen · not live" : "";
    scene = {
      values: {},
      unavailable: {},
      ...scene,
      state: "disconnected",
      stale: true,
      rates: null,
      caption,
      reasons: ["no connection to the server"],
    };
    showStatus();
  }

  function connect() {
    if (signal.aborted) return;
    const current = (socket = new WebSocket(`${location.origin.replace("http", "ws")}/api/live`));
    const requestScene = () =>
      current.readyState === WebSocket.OPEN && current.send(panels.scaleSelect.value);
    current.onopen = requestScene;
    current.onclose = () => (showDisconnected(), setTimeout(connect, RECONNECT_MS));
    current.onmessage = async (event) => {
      clearTimeout(timeout);
      timeout = setTimeout(showDisconnected, TIMEOUT_MS);
      const next = JSON.parse(event.data);
      const image = next.image && (await decodeImage(next.image));
      if (signal.aborted || current.readyState !== WebSocket.OPEN) return;
      const { views, geometry, oriented } = (scene = next);
      showStatus();
      panels.update(scene);
      panels.setFrame(geometry?.frame);
      panels.mesh.show(geometry?.mesh, views[0]);
      for (const slice of panels.slices)
        slice.draw({
          views,
          image,
          oriented,
          contours: geometry?.contours,
          doubtful: geometry?.status === "doubtful",
        });
      requestAnimationFrame(requestScene); // a hidden tab requests nothing
    };
  }

  signal.addEventListener("abort", () => socket.close());
  connect();
}
