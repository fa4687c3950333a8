// Building elements. Strings always become text nodes, so users' text is never parsed as markup.

function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const createElement = (tag, attributes = {}, ...children) =>
  populate(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes = {}, ...children) =>
  populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const createButton = (label, title, onclick, attributes = {}) =>
  createElement("button", { type: "button", title, onclick, ...attributes }, label);

/** A button that makes its panel fill the grid of panels. */
export const createEnlargeButton = () =>
  createButton("⤢", "Enlarge or restore", ({ target }) => target.parentElement.classList.toggle("enlarged"), {
    class: "enlarge",
  });

export const createBadge = (state, label = state.replace("no-lv", "no LV")) =>
  createElement("span", { class: `badge ${state}` }, label);

/** Set a select's options from [value, label] pairs. The selection stays if it still exists. */
export function setOptions(select, options) {
  if (select.dataset.options === JSON.stringify(options)) return;
  select.dataset.options = JSON.stringify(options);
  const selected = select.value;
  setChildren(
    select,
    options.map(([value, label]) => createElement("option", { value }, label)),
  );
  if (options.some(([value]) => value === selected)) select.value = selected;
}

export const formatNumber = (value, decimals) =>
  value == null
    ? "–"
    : value
        .toFixed(decimals)
        .replace(/^-(?=[0.]*$)/, "")
        .replace("-", "−");

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

let toastTimer;
export function showError(error) {
  const toast = document.querySelector("#toast");
  toast.textContent = capitalize(error.message);
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), 8000);
}

/** Call handlers[key] for key presses outside text fields, until `signal` aborts. */
export function bindKeys(handlers, signal) {
  const listener = (event) => {
    const key = event.key.toLowerCase();
    const { target } = event;
    if (target.closest("textarea, select, dialog, input:not([type=range])") || event.altKey) return;
    if (target.matches(":focus-visible:is(button, a, summary)") && [" ", "enter"].includes(key)) return;
    if (target.matches(":focus-visible[type=range]") && key.startsWith("arrow")) return;
    if (!handlers[key] || ((event.ctrlKey || event.metaKey) && !["z", "y"].includes(key))) return;
    event.preventDefault();
    handlers[key](event);
  };
  document.addEventListener("keydown", listener, { signal });
}
