// A feed as a list of rows, each of which opens.

/** @import { Feed } from "./feed.js" */
/** @import { Outcome, Receipt, Violation } from "./types.ts" */
import { notify, sentence } from "./dialog.js";
import { block, h, reconcile, redraw } from "./dom.js";
import { indented, members } from "./json.js";
import { address, argumentList, badge, button, facts, placeName, prose, reasons, taskLink } from "./parts.js";
import { words } from "./text.js";
import { clock, duration } from "./time.js";

const GIST_LENGTH = 160;
/** What a row shows elsewhere, or has no use for. */
const FRAME = "format time event verdict agent task action server source decision key id prev proof signature".split(
  " ",
);

/** @param {Feed} feed @param {() => void} [onDraw] */
export function receiptList(feed, onDraw) {
  const [rows, foot] = [h("div.receipts"), h("div.foot", {}, "Searching…")];

  function draw() {
    const receipts = feed.receipts;
    reconcile(
      rows,
      receipts,
      (receipt) => receipt.id,
      row,
      (child, { id }) => {
        const [cell, outcome] = [child.querySelector(".outcome"), feed.outcomes.get(id)];
        if (cell && outcome) redraw(cell, outcome, () => ending(outcome));
      },
    );
    redraw(foot, [Boolean(feed.older), receipts.length > 0], () => {
      if (!feed.older) return receipts.length ? "That is all in the log." : "Nothing in the log matches.";
      return [!receipts.length && "Nothing recent matches.", button("Search further back", "", goBack)];
    });
    onDraw?.();
  }

  async function goBack() {
    foot.ariaBusy = "true";
    await feed.goBack().then(draw, (error) => notify(sentence(error)));
    foot.ariaBusy = "false";
  }

  /** @param {Receipt} receipt */
  function row(receipt) {
    const inside = h("div.inside");
    const toggle = () => {
      const outcome = feed.outcomes.get(receipt.id);
      redraw(inside, outcome ?? null, () => particulars(receipt, outcome));
    };
    const summary = h(
      "summary",
      { "data-row": true },
      clock(receipt.time),
      h("span", {}, badge(receipt.event ?? receipt.verdict ?? receipt.kind)),
      h("span.agent", {}, receipt.agent),
      h("strong", {}, receipt.action ?? receipt.requested ?? receipt.server ?? receipt.source),
      h("span.gist", {}, gist(receipt)),
      h("span.outcome"),
    );
    return h("details", { toggle }, summary, inside);
  }

  return { element: h("div", {}, rows, foot), refresh: () => feed.follow().then(draw) };
}

/** @param {Receipt} receipt */
function gist(receipt) {
  const { findings, resolution, signed, found, violations } = receipt;
  const finding = findings?.find((finding) => finding.enforced);
  if (finding) return prose(finding.reason.slice(0, GIST_LENGTH));
  if (resolution && receipt.kind === "hold") return `Signed by ${resolution.statement.reviewer}`;
  if (signed) return placeName(signed.statement.place);
  if (found)
    return Object.entries(found)
      .filter(([, kinds]) => kinds.length)
      .map(([sort, kinds]) => `${words(sort)}: ${kinds.join(", ").replaceAll("_", " ")}`)
      .join(" · ");
  if (violations) return violations.map(attempt).join(", ").slice(0, GIST_LENGTH);
  if (receipt.kind === "drift") return `${receipt.drift?.score.toFixed(2)} from the objective`;
  if (receipt.kind === "hold") return `Hold ${receipt.hold?.slice(0, 8)}`;
  if (receipt.kind === "task") return `${receipt.link ? "The token of task" : "Task"} ${receipt.task?.slice(0, 8)}`;
  const isNews = (/** @type {string} */ name) => (name === "kind" ? receipt.event : !FRAME.includes(name));
  const own = () => members(receipt.line).filter(([name]) => isNews(name));
  const given = receipt.kind === "decision" ? members(argumentsOf(receipt) ?? "") : own();
  const text = given.map(([name, value]) => `${name}: ${value}`).join(", ");
  return h("span.mono", {}, text.replace(/ +/g, " ").slice(0, GIST_LENGTH));
}

/** @param {Outcome} outcome */
function ending({ outcome, microseconds, violations }) {
  if (violations) return h("span.alarm", {}, "Violation");
  return outcome === "ok" ? duration(microseconds) : words(outcome);
}

/** @param {Receipt} receipt @param {Outcome} [outcome] */
function particulars(receipt, outcome) {
  const { id, task, hold, user, risk, trust, drift, seen, layers, findings } = receipt;
  const given = argumentsOf(receipt);
  const story = [
    findings && reasons(findings),
    given && argumentList(given),
    receipt.arguments_truncated && h("p.soft", {}, "The receipt does not hold the arguments in full."),
    h("details.raw", {}, h("summary", {}, "The whole receipt"), block("div.card.padded.mono", indented(receipt.line))),
  ];
  const margin = facts([
    ["Task", task && taskLink(receipt.root_task ?? task)],
    ["Hold", hold && h("a.mono.id", { href: address("holds", hold) }, hold.slice(0, 8))],
    ["User", user],
    ["Risk", risk && words(risk)],
    ["Trust", trust?.toString()],
    ["Drift", drift?.score.toFixed(2)],
    ["Had seen", seen && `${words(seen.integrity)}, ${seen.sensitivity}`],
    ["Kernel", layers?.join(", ")],
    ["Outcome", outcome && `${words(outcome.outcome)}, in ${duration(outcome.microseconds)}`],
    ["Refused", (outcome ?? receipt).violations?.map((violation) => h("div.alarm", {}, attempt(violation)))],
    ["Receipt", h("span.digest", {}, id)],
  ]);
  return [h("div.stack", {}, story), margin];
}

/** @param {Violation} violation */
function attempt({ attempt, target, killed }) {
  return `${words(attempt)} ${target}${killed ? " (killed)" : ""}`;
}

/** @param {Receipt} receipt */
function argumentsOf({ line }) {
  return members(line).find(([name]) => name === "arguments")?.[1];
}
