// The tasks in recent receipts, and one task's timeline.

/** @import { Overview, Receipt, View } from "./types.ts" */
import { get } from "./api.js";
import { chart } from "./chart.js";
import { block, h, redraw } from "./dom.js";
import { Feed } from "./feed.js";
import { badge, heading, section, toneOf } from "./parts.js";
import { receiptList } from "./receipt.js";
import { listAndDetail } from "./split.js";
import { plural, words } from "./text.js";
import { relative } from "./time.js";

const MOST_TASKS = 200;
const NOTE = "The levels act only where a policy reads them. A read shows the score as it last stood.";

export function tasks() {
  const feed = new Feed({});
  /** @type {Map<string, { id: string, agent?: string, action?: string, time: string }>} */
  const seen = new Map();
  return listAndDetail({
    name: "tasks",
    // A task keeps its place in the list, so that rows do not move under the pointer.
    async list() {
      await feed.follow();
      for (const { kind, task, root_task, agent, action, requested, time } of feed.receipts.toReversed()) {
        const id = root_task ?? task;
        if (id && kind === "decision") seen.set(id, { id, agent, action: action ?? requested, time });
      }
      for (const id of [...seen.keys()].slice(0, -MOST_TASKS)) seen.delete(id);
      return [...seen.values()].reverse();
    },
    row: ({ id, agent, action, time }) => [
      h("strong", {}, agent, " ", h("span.mono.faint", {}, id.slice(0, 8))),
      h("span.faint", {}, relative(time, "ago")),
      h("span.about", {}, action),
    ],
    open: timeline,
    empty: ["No tasks yet", "A task appears here with its first call."],
  });
}

/** @param {string} id @returns {View} */
function timeline(id) {
  const [feed, top] = [new Feed({ task: id }), h("div.stack")];
  /** @type {{ objective: string | null } | null} Null once the task has closed. */
  let task = null;
  /** @type {Overview["drift"]} */
  let levels;
  const list = receiptList(feed, () => {
    const scores = new Map(feed.receipts.filter(({ kind }) => kind === "drift").map((it) => [it.decision, it.drift]));
    const decisions = feed.receipts.filter((receipt) => receipt.kind === "decision").reverse();
    const calls = decisions.map((call) => (scores.has(call.id) ? { ...call, drift: scores.get(call.id) } : call));
    redraw(top, [calls[0]?.id, calls.at(-1)?.id, scores.size, task, levels], () => describe(calls));
  });
  const element = h("article.scroll.timeline", {}, top, section("Timeline, newest first", list.element));

  /** @param {Receipt[]} calls */
  function describe(calls) {
    const last = calls.at(-1);
    const count = (/** @type {string} */ tone) => calls.filter((call) => toneOf(call.verdict ?? "") === tone).length;
    const tally = `${feed.older ? "Latest: " : ""}${plural(calls.length, "decision")}, ${count("wait")} held, ${count("bad")} refused`;
    const points = calls.flatMap(({ id, drift, verdict = "", action }) => {
      const label = `${action}: ${words(verdict)}, at ${drift?.score.toFixed(2)}`;
      return drift ? [{ value: drift.score, tone: toneOf(verdict), label, click: () => open(id) }] : [];
    });
    /** @type {[number, string][]} */
    const lines = Object.entries(levels).map(([name, value]) => [value, words(name)]);
    const label = `Drift over ${plural(points.length, "call")}, now ${points.at(-1)?.value.toFixed(2)}`;
    return [
      heading(
        `Task ${id.slice(0, 8)}`,
        task ? badge("open", "info") : badge("closed"),
        last && [h("strong", {}, last.agent), last.user && ` for ${last.user}`, " · "],
        tally,
      ),
      task?.objective && section("Objective", block("p.card.padded", task.objective)),
      section(
        "Drift from the objective, call by call",
        points.length
          ? [chart(label, 1, lines, points), h("p.faint", {}, NOTE)]
          : h("p.soft", {}, "Drift is measured only in a task with an objective."),
      ),
    ];
  }

  /** @param {string} receipt */
  function open(receipt) {
    const row = list.element.querySelector(`[data-id="${CSS.escape(receipt)}"]`);
    row?.setAttribute("open", "");
    row?.querySelector("summary")?.focus();
  }

  return {
    element,
    async refresh({ drift }) {
      [task, levels] = [await get(`objectives/${encodeURIComponent(id)}`), drift];
      await list.refresh();
    },
  };
}
