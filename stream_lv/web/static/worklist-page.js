// The table of cases. Sorting and filtering run here, and only one page of rows is in the DOM.

import { sendRequest } from "./api.js";
import {
  bindKeys,
  capitalize,
  clamp,
  createBadge,
  createButton,
  createElement as h,
  formatNumber,
  setChildren,
  setOptions,
} from "./dom.js";

const POLL_MS = 2000;
const PAGE_ROWS = 50;
const collator = new Intl.Collator(undefined, { numeric: true });
const formatColumn = (key, decimals) => (row) => formatNumber(row[key], decimals);
const formatTime = (seconds) =>
  seconds && new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });

const COLUMNS = [
  { key: "name", label: "Case", render: renderName },
  { key: "status", label: "Tracking", render: (row) => createBadge(row.status) },
  { key: "quality_score", label: "Quality", class: "number", render: formatColumn("quality_score", 2) },
  { key: "ef_percent", label: "EF, %", class: "number strong", render: formatColumn("ef_percent", 1) },
  { key: "edv_ml", label: "EDV, ml", class: "number", render: formatColumn("edv_ml", 1) },
  { key: "esv_ml", label: "ESV, ml", class: "number", render: formatColumn("esv_ml", 1) },
  {
    key: "speckle_gls_percent",
    label: "Speckle GLS, %",
    class: "number optional",
    render: formatColumn("speckle_gls_percent", 1),
  },
  {
    key: "gls_percent",
    label: "Surface GLS, %",
    class: "number optional",
    render: formatColumn("gls_percent", 1),
  },
  { key: "review", label: "Review", render: renderReview },
  {
    key: "modified_s",
    label: "Tracked",
    class: "muted optional time",
    render: (row) => formatTime(row.modified_s),
  },
];

// The state outlives the page, so that the case page steps through the same order.
const state = { rows: [], etag: null, visible: null, selectedId: null };
const options = JSON.parse(sessionStorage.getItem("worklist")) ?? {
  key: "name",
  sign: 1,
  text: "",
  status: "",
  review: "",
};

const getName = (row) => row.name || row.result;

function renderName(row) {
  return [
    h("a", { href: `#/case/${row.id}` }, getName(row)),
    !getName(row).startsWith(row.result) && h("span", { class: "muted directory" }, row.result),
    row.reasons.length > 0 && h("div", { class: "reason" }, capitalize(row.reasons.join("; "))),
  ];
}

function renderReview(row) {
  const details = [row.reader, row.corrected && row.review !== "edited" && "corrected"].filter(Boolean);
  return [createBadge(row.review), h("div", { class: "muted" }, details.join(" · "))];
}

/** Whether the rows changed. The first request of a page is unconditional, which flushes pending saves. */
async function fetchRows(conditional) {
  const response = await sendRequest("/api/cases", {
    headers: conditional && state.etag ? { "if-none-match": state.etag } : {},
  });
  if (response.status === 304) return false;
  state.rows = await response.json();
  state.etag = response.headers.get("etag");
  return true;
}

function selectRows() {
  const text = options.text.toLowerCase();
  const getValue = (row) => (options.key === "name" ? getName(row) : row[options.key]);
  return state.rows
    .filter((row) => ["", row.status].includes(options.status) && ["", row.review].includes(options.review))
    .filter(
      (row) =>
        !text || [row.name, row.result, row.reader, ...row.reasons].join("\n").toLowerCase().includes(text),
    )
    .sort((first, second) => {
      const [a, b] = [getValue(first), getValue(second)];
      if (a == null || b == null) return (a == null) - (b == null);
      return options.sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
    });
}

/** The case's position in the worklist as it was last shown, and the IDs of its neighbors. */
export async function findNeighbors(caseId) {
  if (!state.visible) {
    await fetchRows(false);
    state.visible = selectRows();
  }
  state.selectedId = caseId;
  const index = state.visible.findIndex((row) => row.id === caseId);
  const [previous, next] = [state.visible[index - 1]?.id, state.visible[index + 1]?.id];
  return { index, count: state.visible.length, previous, next };
}

export async function showWorklist({ main, signal }) {
  document.title = "Worklist · stream-lv";
  await fetchRows(false);
  if (signal.aborted) return;
  const [head, body] = [h("tr"), h("tbody")];
  const [counts, pager, warning] = [
    h("span", { class: "counts" }),
    h("div", { class: "pager" }),
    h("span", { class: "warning" }),
  ];
  const getSelectedIndex = () =>
    Math.max(
      0,
      state.visible.findIndex((row) => row.id === state.selectedId),
    );
  const openCase = (id) => id && (location.hash = `#/case/${id}`);
  let rowElements = new Map();

  function setOption(changes) {
    Object.assign(options, changes);
    sessionStorage.setItem("worklist", JSON.stringify(options));
    state.selectedId = null;
    update();
  }

  function createFilter(key, label, values) {
    const select = h("select", { "aria-label": label, onchange: () => setOption({ [key]: select.value }) });
    setOptions(select, [
      ["", `${label}: all`],
      ...values.map((value) => [value, capitalize(value.replace("no-lv", "no LV"))]),
    ]);
    select.value = options[key];
    return select;
  }

  function createRow(row) {
    const thumbnail = h("img", {
      src: `/api/cases/${row.id}/thumbnail?v=${row.version}`,
      loading: "lazy",
      alt: "",
    });
    const cells = COLUMNS.map((column) => h("td", { class: column.class }, column.render(row)));
    const onclick = (event) => !event.target.closest("a") && openCase(row.id);
    return h("tr", { onclick }, h("td", { class: "thumbnail" }, row.status !== "failed" && thumbnail), cells);
  }

  function renderRows() {
    const selected = getSelectedIndex();
    const first = selected - (selected % PAGE_ROWS);
    const rows = state.visible.slice(first, first + PAGE_ROWS);
    rowElements = new Map(
      rows.map((row) => [JSON.stringify(row), rowElements.get(JSON.stringify(row)) ?? createRow(row)]),
    );
    [...rowElements.values()].forEach((element, index) =>
      element.classList.toggle("selected", first + index === selected),
    );
    const message = state.rows.length
      ? "No case matches the filters."
      : "No results yet. They appear here as they arrive.";
    setChildren(
      body,
      [...rowElements.values()],
      !rows.length && h("tr", {}, h("td", { colspan: 11, class: "placeholder" }, message)),
    );
    setChildren(
      pager,
      h("span", { class: "muted" }, "↑ ↓ select · Enter opens · N and P step through the cases"),
      state.visible.length > PAGE_ROWS && [
        createButton("‹", "Previous page", () => select(first - PAGE_ROWS), { disabled: !first }),
        `${first + 1}–${first + rows.length} of ${state.visible.length}`,
        createButton("›", "Next page", () => select(first + PAGE_ROWS), {
          disabled: first + PAGE_ROWS >= state.visible.length,
        }),
      ],
    );
  }

  function select(index) {
    state.selectedId = state.visible[clamp(index, 0, state.visible.length - 1)]?.id;
    renderRows();
    body.querySelector(".selected")?.scrollIntoView({ block: "nearest" });
  }

  function update() {
    state.visible = selectRows();
    const headings = COLUMNS.map(({ key, label, class: className }) => {
      const sorted = options.key === key && (options.sign > 0 ? "ascending" : "descending");
      const onclick = () => setOption({ key, sign: options.key === key ? -options.sign : 1 });
      return h(
        "th",
        { class: className, "aria-sort": sorted },
        createButton(label, `Sort by ${label}`, onclick),
      );
    });
    setChildren(head, h("th"), headings);
    const count = (review) => state.rows.filter((row) => row.review === review).length;
    const remaining = state.rows.length - count("accepted") - count("rejected");
    counts.textContent = `${remaining} to review · ${count("accepted")} accepted · ${count("rejected")} rejected`;
    renderRows();
  }

  async function poll() {
    if (signal.aborted) return;
    try {
      if (!document.hidden && (await fetchRows(true)) && !signal.aborted) update();
      warning.textContent = "";
    } catch (error) {
      warning.textContent = `Not updating: ${error.message}`;
    }
    setTimeout(poll, POLL_MS);
  }

  const search = h("input", {
    type: "search",
    placeholder: "Search cases, reasons and readers",
    "aria-label": "Search",
    value: options.text,
    oninput: () => setOption({ text: search.value }),
  });
  const filters = [
    createFilter("status", "Tracking", ["ok", "review", "no-lv", "failed"]),
    createFilter("review", "Review", ["unreviewed", "edited", "accepted", "rejected"]),
  ];
  setChildren(
    main,
    h("div", { class: "filters" }, search, filters, warning, counts),
    h("div", { class: "table-frame" }, h("table", { class: "worklist" }, h("thead", {}, head), body)),
    pager,
  );
  update();
  select(getSelectedIndex());
  const step = (count) => () => select(getSelectedIndex() + count);
  const enter = () => openCase(state.visible[getSelectedIndex()]?.id);
  bindKeys(
    {
      arrowdown: step(1),
      n: step(1),
      arrowup: step(-1),
      p: step(-1),
      pagedown: step(PAGE_ROWS),
      pageup: step(-PAGE_ROWS),
      enter,
    },
    signal,
  );
  setTimeout(poll, POLL_MS);
}
