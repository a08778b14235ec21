// Starts the page, and keeps it fresh. A round starts only after the last has ended, and none runs in a hidden tab.

import { ask, changes, queue, request } from "./api.js";
import { HISTORY, drawForecast, drawThroughput } from "./charts.js";
import { refreshDetail } from "./detail.js";
import { byId, el, show } from "./dom.js";
import { instant } from "./format.js";
import { choose, refreshList } from "./list.js";
import { showCounts, showErrors, showFindings, showProcesses } from "./panels.js";

const ROUND = 2000;
const SURVEY = 10_000; // The forecast and the errors read many rows, so they are asked for less often.

let samples = [];
let forecast;
let horizon = "1h";
let lastAnswer;
let survey = { time: 0 };
let wake = () => {};
let again = false;

async function findQueue() {
  const { queues } = await request("");
  const wanted = new URLSearchParams(location.search).get("queue");
  const chosen = wanted ? queues.find(({ name }) => name === wanted) : queues[0];
  const option = ({ name, namespace }) => el("option", { value: name }, `${namespace}/${name}`);
  show(byId("queue"), !chosen && el("option", { value: "" }, "Choose a queue"), ...queues.map(option));
  if (!chosen) throw new Error(`No queue called ${wanted} is served here.`);
  byId("queue").value = queue.name = chosen.name;
  document.title = `${chosen.namespace}/${chosen.name} · delayq`;
}

function sample(processes) {
  const total = (name) => processes.reduce((sum, process) => sum + process[`${name}PerSecond`], 0);
  const time = Date.now();
  samples = samples.filter((old) => time - old.time < HISTORY);
  samples.push({ time, enqueued: total("enqueued"), acked: total("acked"), failed: total("failed") });
  drawThroughput(samples);
}

async function refreshSurvey(dead) {
  if (Date.now() - survey.time < SURVEY && (dead === survey.dead || dead > 1000)) return;
  const [due, errors] = await Promise.all([ask("/forecast", { query: { horizon } }), ask("/errors")]);
  survey = { time: Date.now(), dead };
  drawForecast((forecast = due));
  showErrors(errors);
}

async function round() {
  let findings = [];
  try {
    if (!queue.name) await findQueue();
    const overview = await ask("");
    if (!lastAnswer) choose({ state: "scheduled" });
    lastAnswer = Date.now();
    findings = overview.findings;
    byId("live").classList.remove("stale");
    showCounts(overview.queue);
    showProcesses(overview.processes);
    sample(overview.processes);
    await Promise.all([refreshSurvey(overview.queue.dead), refreshList(), refreshDetail()]);
  } catch (error) {
    const since = lastAnswer ? `What is shown is from ${instant(lastAnswer)}. ` : "";
    findings = [{ level: "problem", text: `${error.message} ${since}Trying again…` }, ...findings];
    byId("live").classList.add("stale");
    refreshDetail();
  }
  showFindings(findings);
}

function refreshNow() {
  again = true;
  wake();
}

byId("queue").addEventListener("change", ({ target }) => (location.search = new URLSearchParams({ queue: target.value })));

for (const button of byId("horizons").children) {
  button.addEventListener("click", () => {
    horizon = button.dataset.horizon;
    for (const other of byId("horizons").children) other.setAttribute("aria-pressed", other === button);
    refreshNow();
  });
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, dialog")) return;
  event.preventDefault();
  byId("query").select();
  byId("query").focus();
});

new ResizeObserver(() => {
  if (forecast) drawForecast(forecast);
  if (samples.length) drawThroughput(samples);
}).observe(byId("forecast"));

changes.addEventListener("change", refreshNow);
document.addEventListener("visibilitychange", refreshNow);

for (;;) {
  if (again) survey.time = 0;
  again = false;
  if (!document.hidden) await round();
  if (!again) await new Promise((resolve) => setTimeout((wake = resolve), ROUND));
}
