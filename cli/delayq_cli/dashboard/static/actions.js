// What a person can do to messages. Each asks first, and returns what happened in words, or nothing if declined.

import { announceChange, ask } from "./api.js";
import { confirmed } from "./dom.js";
import { counted } from "./format.js";

async function change(path, options) {
  try {
    return await ask(path, options);
  } finally {
    announceChange();
  }
}

const named = ({ id, key }) => `Message ${id}${key ? `, with the key ${key},` : ""}`;

export async function runNow(message) {
  if (!(await confirmed("Run it now?", `${named(message)} becomes due at once, ahead of its time.`, "Run now"))) return;
  await change(`/messages/${message.id}/run`, { method: "POST" });
  return `Message ${message.id} is due now.`;
}

export async function cancel(message) {
  const consequence =
    message.state === "inFlight" ? "finishes its running attempt, and is never retried." : "is deleted for good.";
  const verb = message.state === "dead" ? "Delete" : "Cancel";
  if (!(await confirmed(`${verb} this message?`, `${named(message)} ${consequence}`, `${verb} message`))) return;
  const { running } = await change(`/messages/${message.id}`, { method: "DELETE" });
  return running ? `Message ${message.id} is cancelled; its running attempt will finish.` : `Message ${message.id} is gone.`;
}

// `which` is {id}, {error} or {}, which means all.
export async function redrive(which) {
  const preview = await ask("/redrive", { method: "POST", body: { ...which, dryRun: true } });
  const count = preview.redriven;
  const subject = which.error ? `Dead letters with the error “${which.error.slice(0, 200)}”` : "Dead letters";
  const consequence = `${subject} go back into the queue with their attempts reset, and are due at once.`;
  if (count && !(await confirmed(`Redrive ${counted(count, "message")}?`, consequence, "Redrive"))) return;
  // With a count of 0 nobody was asked, so a message that has died since must be left alone.
  const { redriven, skipped } = count ? await change("/redrive", { method: "POST", body: which }) : preview;
  const many = skipped >= 1000 ? " or more" : ""; // The API names no more than that.
  const left = skipped ? ` Left dead, since a live message has the same key: ${counted(skipped, "message")}${many}.` : "";
  return `Redrove ${counted(redriven, "message")}.${left}`;
}
