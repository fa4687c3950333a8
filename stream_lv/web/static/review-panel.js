// The case page's side panel: the measures, the sign-off and the audit log.

import {
  capitalize,
  createBadge,
  createButton,
  createElement as h,
  formatNumber,
  setChildren,
} from "./dom.js";
import { renderMeasures, renderReasons } from "./panels.js";

const EDIT_NAMES = { pin: "drag", offset: "border offset", phases: "ED and ES" };

function renderLogEntry({ time, reader, action, kind, frame, comment, before, after }) {
  const subject = [EDIT_NAMES[kind] ?? kind, frame != null && `in frame ${frame}`].filter(Boolean).join(" ");
  const [efBefore, efAfter] = [before, after].map((values) => formatNumber(values.ef_percent, 1));
  return h(
    "li",
    {},
    h(
      "div",
      {},
      h("b", {}, capitalize(action)),
      subject && ` · ${subject}`,
      ` · EF ${efBefore}`,
      efBefore !== efAfter && ` → ${efAfter}`,
    ),
    h("div", { class: "muted" }, `${reader} · ${new Date(time).toLocaleString()}`),
    comment && h("div", { class: "comment" }, comment),
  );
}

export class ReviewPanel {
  /** `submit` sends a change, and resolves to whether it succeeded. */
  constructor(definitions, submit) {
    Object.assign(this, { definitions, submit });
    [this.summary, this.state, this.table, this.log] = [
      h("div"),
      h("div", { class: "review-state" }),
      h("div"),
      h("ol", { class: "log" }),
    ];
    this.logTitle = h("summary");
    const comment = h("textarea", {
      rows: 2,
      maxlength: 4000,
      placeholder: "Comment (optional)",
      "aria-label": "Comment",
    });
    const decide = (action) => async () =>
      (await submit({ action, comment: comment.value })) && (comment.value = "");
    this.element = h(
      "aside",
      {},
      h("section", { class: "card" }, this.summary),
      h(
        "section",
        { class: "card sign-off" },
        this.state,
        comment,
        h(
          "div",
          { class: "decisions" },
          createButton("Accept", "Sign off these values", decide("accept"), { class: "accept" }),
          createButton("Reject", "Mark the case as unusable", decide("reject"), { class: "reject" }),
        ),
      ),
      h("section", { class: "card details" }, this.table, h("details", {}, this.logTitle, this.log)),
    );
  }

  update(data) {
    const { headline, table } = renderMeasures(
      this.definitions,
      data,
      data.edit_count > 0 && data.automatic_values,
    );
    const unapplied =
      data.unapplied &&
      h(
        "div",
        { class: "unapplied" },
        renderReasons(["edits.json holds edits that are not applied to this result."]),
        createButton("Apply them", "Replay edits.json", () => this.submit({ action: "replay" })),
        createButton("Discard them", "A copy is kept as edits-N.json", () =>
          this.submit({ action: "discard" }),
        ),
      );
    setChildren(
      this.summary,
      headline,
      renderReasons([data.save_error, ...data.reasons, data.image_error].filter(Boolean)),
      unapplied,
    );
    setChildren(this.table, table);
    const { state, reader, comment } = data.review;
    setChildren(
      this.state,
      createBadge(state),
      reader && h("span", {}, `by ${reader}`),
      comment && h("p", { class: "comment" }, comment),
    );
    this.logTitle.textContent = `Audit log (${data.log.length})`;
    setChildren(this.log, data.log.toReversed().map(renderLogEntry));
  }
}
