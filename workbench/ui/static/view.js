// What every widget shares: the themed root, the error banner and the progress line (see view.py).

import { button, h, iconButton } from "./dom.js";

/** Calls `on_<action>` of the Python widget. */
export function send(model, action, args = {}) {
  model.send({ action, arguments: args });
}

/** Sets traits of the Python widget. */
export function update(model, traits) {
  for (const [name, value] of Object.entries(traits)) model.set(name, value);
  model.save_changes();
}

/** Wraps `build({model, root, watch})`, which may return a function that cleans up. */
export function view(className, build) {
  return {
    render({ model, el }) {
      const cleanups = [];
      const watch = (trait, react) => {
        const listener = () => react(model.get(trait));
        model.on(`change:${trait}`, listener);
        cleanups.push(() => model.off(`change:${trait}`, listener));
        listener();
      };
      const root = h(`div.wb-view.${className}`);
      el.classList.add("wb-host");
      el.append(root);
      watch("height", (height) =>
        root.style.setProperty("--wb-height", height ? `${height}px` : ""),
      );
      cleanups.push(keepKeys(root));
      cleanups.push(followTheme(model, root, watch));
      cleanups.push(build({ model, root, watch }));
      cleanups.push(addNotices(model, root, watch));
      return () => cleanups.forEach((cleanup) => cleanup?.());
    },
  };
}

/** JupyterLab would take our keys as commands. It keeps those that save and that run the cell. */
function keepKeys(root) {
  const decide = ({ key, ctrlKey, metaKey, shiftKey, target }) => {
    const saves = key === "s" && (ctrlKey || metaKey);
    const runsCell = key === "Enter" && shiftKey && !target.matches?.("input, textarea");
    root.toggleAttribute("data-lm-suppress-shortcuts", !saves && !runsCell);
  };
  window.addEventListener("keydown", decide, true);
  return () => window.removeEventListener("keydown", decide, true);
}

function pageIsDark() {
  const { dataset, classList } = document.body;
  if (dataset.jpThemeLight) return dataset.jpThemeLight === "false";
  if (dataset.vscodeThemeKind) return !classList.contains("vscode-light");
  return matchMedia("(prefers-color-scheme: dark)").matches;
}

function followTheme(model, root, watch) {
  const apply = () => {
    const wish = model.get("theme");
    const dark = wish === "auto" ? pageIsDark() : wish === "dark";
    const theme = dark ? "dark" : "light";
    if (root.dataset.theme === theme) return;
    root.dataset.theme = theme;
    root.querySelectorAll(".wb-canvas").forEach((element) => element.graphCanvas.recolour());
    if (model.get("dark") !== dark) update(model, { dark });
  };
  watch("theme", apply);
  const observer = new MutationObserver(apply);
  observer.observe(document.body, { attributes: true });
  return () => observer.disconnect();
}

function addNotices(model, root, watch) {
  const message = h("span.wb-grow");
  const dismiss = iconButton("close", "Dismiss", () => update(model, { error: "" }));
  const banner = h("div.wb-error", { role: "alert" }, message, dismiss);
  const activity = h("span");
  const clock = h("span.wb-muted.wb-grow");
  const stop = button("Stop", "Interrupt this work", () => send(model, "stop"));
  const progress = h("div.wb-progress", { role: "status" }, activity, clock, stop);
  root.append(progress, banner);

  let timer = null;
  watch("error", (error) => {
    message.textContent = error;
    banner.hidden = !error;
  });
  watch("busy", (busy) => {
    activity.textContent = busy;
    progress.hidden = !busy;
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
  return () => clearInterval(timer);
}
