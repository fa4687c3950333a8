// The 3D view, drawn by vtk.js through trame-vtk's Vue components.

import { createElement, createEnlargeButton } from "./dom.js";
import { getNormal } from "./geometry.js";

const MAX_RENDER_FRACTION = 0.2; // of the time, so that software WebGL cannot slow the image views
let librariesLoaded;

function loadScript(src) {
  return new Promise((onload, onerror) =>
    document.head.append(createElement("script", { src, onload, onerror })),
  );
}

/** The components, with render functions in place of templates, which the content security policy forbids. */
async function loadComponents() {
  await loadScript("/libraries/vue.js");
  await loadScript("/libraries/vtk.js");
  const components = {};
  function render() {
    return Vue.h("div", { ref: "vtkContainer" }, this.$slots.default?.());
  }
  vue_vtk.install({
    component: (name, definition) => (components[name] = { ...definition, template: undefined, render }),
  });
  return components;
}

const decodeBuffer = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** vtk.js cell arrays for the endocardium's faces and the epicardium's wireframe. Vertex 0 is the apex. */
function buildCells([rings, sectors]) {
  const getIndex = (ring, sector) => (ring < 0 ? 0 : 1 + ring * sectors + (sector % sectors));
  const [polys, lines] = [[], []];
  for (let ring = 0; ring < rings; ring++) {
    for (let sector = 0; sector < sectors; sector++) {
      const [above, here, beside] = [
        getIndex(ring - 1, sector),
        getIndex(ring, sector),
        getIndex(ring, sector + 1),
      ];
      polys.push(3, above, here, beside, ...(ring ? [3, above, beside, getIndex(ring - 1, sector + 1)] : []));
      if (sector % 4 === 0) lines.push(2, above, here);
      if (ring % 4 === 3) lines.push(2, here, beside);
    }
  }
  return { polys: Uint16Array.from(polys), lines: Uint16Array.from(lines) };
}

/** Vertices in the 4-chamber view's axes, with the apex up and the view's side as the unit. */
function toViewSpace(text, view) {
  const points = new Float32Array(decodeBuffer(text).buffer);
  const axes = [view.right, view.down, getNormal(view)];
  for (let index = 0; index < points.length; index += 3) {
    const [x, y, z] = view.center.map((value, axis) => points[index + axis] - value);
    axes.forEach(
      ([a, b, c], axis) =>
        (points[index + axis] = ((axis ? -1 : 1) * (a * x + b * y + c * z)) / view.size_mm),
    );
  }
  return points;
}

function computeNormals(points, polys) {
  const normals = new Float32Array(points.length);
  for (let cell = 0; cell < polys.length; cell += 4) {
    const [a, b, c] = [3 * polys[cell + 1], 3 * polys[cell + 2], 3 * polys[cell + 3]];
    for (let axis = 0; axis < 3; axis++) {
      const [u, v] = [(axis + 1) % 3, (axis + 2) % 3];
      const component =
        (points[b + u] - points[a + u]) * (points[c + v] - points[a + v]) -
        (points[b + v] - points[a + v]) * (points[c + u] - points[a + u]);
      normals[a + axis] += component;
      normals[b + axis] += component;
      normals[c + axis] += component;
    }
  }
  return normals;
}

export class MeshView {
  #pending = null;
  #surfaces = null;
  #timer = null;
  #cells;

  constructor(meshShape, signal) {
    this.#cells = buildCells(meshShape);
    this.container = createElement("div", { class: "mesh-container" });
    this.element = createElement(
      "section",
      { class: "card mesh" },
      this.container,
      createElement("h2", {}, "3D"),
      createEnlargeButton(),
    );
    setTimeout(
      () => this.#mount(signal).catch(() => (this.container.textContent = "The 3D view needs WebGL.")),
      300,
    );
  }

  async #mount(signal) {
    const { VtkView, VtkGeometryRepresentation, VtkPolydata, VtkPointData, VtkDataArray } =
      await (librariesLoaded ??= loadComponents());
    if (signal.aborted) return;
    const probe = createElement("canvas").getContext("webgl2");
    probe.getExtension("WEBGL_lose_context").loseContext();
    const { h, shallowRef, createApp, inject } = Vue;
    const surfaces = (this.#surfaces = shallowRef(null));
    const { polys, lines } = this.#cells;
    const FixedCamera = {
      setup() {
        const view = inject("view");
        view.resetCamera = () =>
          view.setCamera({
            position: [0, 0.6, 2.3],
            focalPoint: [0, 0, 0],
            viewUp: [0, 1, 0],
            viewAngle: 22,
            centerOfRotation: [0, 0, 0],
          });
        signal.addEventListener("abort", () =>
          view.openglRenderWindow.get3DContext()?.getExtension("WEBGL_lose_context").loseContext(),
        );
        return () => null;
      },
    };
    const endoStyle = { property: { ambient: 0.25, diffuse: 0.75 } };
    const epiStyle = { property: { color: [0.17, 0.42, 0.48], lighting: false } };
    const renderSurfaces = ({ endo, epi, colors, normals }) => [
      h(VtkGeometryRepresentation, endoStyle, () =>
        h(VtkPolydata, { points: endo, polys }, () =>
          h(VtkPointData, () => [
            h(VtkDataArray, {
              registration: "setScalars",
              name: "colors",
              type: "Uint8Array",
              numberOfComponents: 3,
              values: colors,
            }),
            h(VtkDataArray, {
              registration: "setNormals",
              name: "normals",
              numberOfComponents: 3,
              values: normals,
            }),
          ]),
        ),
      ),
      h(VtkGeometryRepresentation, epiStyle, () => h(VtkPolydata, { points: epi, lines })),
    ];
    const background = [0.082, 0.102, 0.133];
    const app = createApp(() =>
      h(VtkView, { background }, () => [h(FixedCamera), surfaces.value && renderSurfaces(surfaces.value)]),
    );
    app.mount(this.container);
    signal.addEventListener("abort", () => ((this.#surfaces = null), app.unmount()));
    this.#update();
  }

  show(mesh, view) {
    this.#pending = { mesh, view };
    if (!this.#timer) this.#update();
  }

  #update() {
    this.#timer = null;
    if (!this.#surfaces || !this.#pending) return;
    const { mesh, view } = this.#pending;
    this.#pending = null;
    const start = performance.now();
    const endo = mesh && view && toViewSpace(mesh.endo, view);
    this.#surfaces.value = endo && {
      endo,
      epi: toViewSpace(mesh.epi, view),
      colors: decodeBuffer(mesh.colors),
      normals: computeNormals(endo, this.#cells.polys),
    };
    // vtk.js renders after two short timers, and the next animation frame waits for that render.
    this.#timer = setTimeout(() => {
      requestAnimationFrame(() => {
        const costMs = Math.max(0, performance.now() - start - 25);
        this.#timer = setTimeout(() => this.#update(), Math.min(500, costMs / MAX_RENDER_FRACTION));
      });
    }, 6);
  }
}
