// The foot of every widget: its errors, its progress, and word of a kernel that does not answer.

import { button, h, iconButton } from "./dom.js";
import { listen, send, update } from "./messages.js";

const PATIENCE = 2500;
const SILENCE = "Waiting for the notebook's kernel. If it was restarted, run this cell again.";

export function errorBanner(model) {
  const message = h("span.wb-grow");
  const dismiss = iconButton("close", "Dismiss", () => {
    show("");
    update(model, { error: "" });
  });
  const element = h("div.wb-error", { role: "alert" }, message, dismiss);

  function show(text) {
    message.textContent = text;
    element.hidden = !text;
  }

  /** Runs `action`. If it throws, the user is told, rather than left with a blank widget. */
  function guard(action) {
    try {
      return action();
    } catch (error) {
      console.error(error instanceof Error ? error.stack : error);
      show(`This view failed: ${error}`);
    }
  }
  return { element, show, guard };
}

export function progressLine({ model, watch }) {
  const activity = h("span");
  const clock = h("span.wb-muted.wb-grow");
  const stop = button("Stop", "Interrupt this work", () => send(model, "stop"));
  const element = h("div.wb-progress", { role: "status" }, activity, clock, stop);
  let timer = null;
  watch("busy", (busy) => {
    activity.textContent = busy;
    element.hidden = !busy;
    if (!busy) {
      clearInterval(timer);
      timer = null;
      clock.textContent = "";
    } else if (timer === null) {
      const began = performance.now();
      const tick = () => (clock.textContent = `${Math.round((performance.now() - began) / 1e3)} s`);
      timer = setInterval(tick, 1000);
    }
  });
  return { element, dispose: () => clearInterval(timer) };
}

/** Messages are handled in order, so the answer to a ping means that the click was heard too. */
export function silenceWarning({ model, root }) {
  const element = h("div.wb-waiting", { hidden: true, "aria-live": "polite" }, SILENCE);
  let timer = null;
  const ping = ({ type, target }) => {
    if (type === "keyup" && target.matches("input, textarea")) return;
    timer ??= setTimeout(() => (element.hidden = false), PATIENCE);
    model.send({ ping: true });
  };
  root.addEventListener("click", ping);
  root.addEventListener("keyup", ping);
  const stopListening = listen(model, ({ pong }) => {
    if (!pong) return;
    clearTimeout(timer);
    timer = null;
    element.hidden = true;
  });
  const dispose = () => {
    stopListening();
    clearTimeout(timer);
  };
  return { element, dispose };
}
