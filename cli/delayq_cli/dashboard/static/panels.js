// The panels that show the queue as a whole.

import { redrive } from "./actions.js";
import { byId, el, show, toast } from "./dom.js";
import { compact, counted, duration, number, rate } from "./format.js";
import { choose } from "./list.js";

const LEVELS = { ok: "OK", warning: "Warning", problem: "Problem" };
const CONSUMER_STATES = {
  delivering: ["ok", "Delivering"],
  pulling: ["ok", "Pulling"],
  waitingForApp: ["problem", "App not ready"],
  notPulling: ["warning", "Not pulling"],
  draining: ["warning", "Stopping"],
};

export function showFindings(findings) {
  const line = ({ level, text }) => el("p", { class: `finding ${level}` }, el("b", {}, LEVELS[level]), " ", text);
  show(byId("verdict"), ...findings.map(line));
}

export function showCounts(queue) {
  const notes = {
    scheduled: "for later, or a retry",
    pending: queue.heldBack ? `${number(queue.heldBack)} held back by their group` : "due, and unclaimed",
    inFlight: "being handled",
    dead: "given up on",
  };
  for (const tile of byId("counts").querySelectorAll("[data-state]")) {
    const { state } = tile.dataset;
    show(tile.querySelector("b"), queue.estimated.includes(state) ? `≈ ${compact(queue[state])}` : number(queue[state]));
    show(tile.querySelector("small"), notes[state]);
    tile.classList.toggle("problem", state === "dead" && queue.dead > 0);
  }
  show(byId("lag").querySelector("b"), duration(queue.lagSeconds));
  show(byId("mode"), [`${queue.mode} mode`, queue.degraded && "degraded", queue.paused && "paused"].filter(Boolean).join(" · "));
  byId("mode").classList.toggle("warning", queue.degraded || queue.paused);
  byId("mode").hidden = false;
}

export function showProcesses(processes) {
  const inRole = (role) => processes.filter((process) => process.role === role);
  const tone = ({ state }) => CONSUMER_STATES[state] ?? ["warning", state];
  const troubledFirst = (one, other) => (tone(one)[0] === "ok") - (tone(other)[0] === "ok");
  const rows = inRole("consumer").sort(troubledFirst).map((consumer) => {
    const rates = `${rate(consumer.ackedPerSecond)} acked, ${rate(consumer.failedPerSecond)} failed`;
    const note = [consumer.detail || rates, consumer.degradedReason, consumer.pollingReason].filter(Boolean).join(" · ");
    const [level, label] = tone(consumer);
    return el(
      "li",
      {},
      el("div", { class: "main text" }, el("span", {}, consumer.name), el("small", {}, note)),
      el("span", { class: `tag ${level}` }, label),
    );
  });
  show(byId("processes"), ...rows, !rows.length && el("li", { class: "empty" }, "No consumer is running."));
  const schedulers = inRole("scheduler").filter(({ state }) => state !== "standingIn").length;
  const producers = inRole("producer").length;
  const others = [counted(schedulers, "scheduler"), producers && counted(producers, "producer")];
  show(byId("others"), `${inRole("consumer").length} running, with ${others.filter(Boolean).join(" and ")}`);
}

async function redriveAndTell(which) {
  try {
    const outcome = await redrive(which);
    if (outcome) toast(outcome);
  } catch (error) {
    toast(error.message);
  }
}

export function showErrors({ errors, estimated }) {
  const rows = errors.map(({ error, reasons, count }) =>
    el(
      "li",
      { "data-key": `error ${error}` },
      el("b", { class: "count" }, number(count) + (estimated ? "+" : "")), // Only the latest are counted then.
      el("div", { class: "main text" }, el("span", {}, error || "No error"), el("small", {}, reasons)),
      el("button", { click: () => choose({ state: "dead", error }, { reveal: true }) }, "Show"),
      el("button", { click: () => redriveAndTell({ error }) }, "Redrive"),
    ),
  );
  show(byId("errors"), ...rows, !rows.length && el("li", { class: "empty" }, "No dead letters."));
  byId("redrive-all").hidden = rows.length < 2;
}

byId("redrive-all").addEventListener("click", () => redriveAndTell({}));
