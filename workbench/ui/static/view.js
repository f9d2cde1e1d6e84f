// What every widget shares: the themed root, with the notices at its foot (see view.py).

import { h } from "./dom.js";
import { picker, update } from "./messages.js";
import { errorBanner, progressLine, silenceWarning } from "./notices.js";

/** Wraps `build({model, root, watch, picks})`, which may return a function that cleans up. */
export function view(className, build) {
  return {
    render({ model, el }) {
      const cleanups = [];
      const errors = errorBanner(model);
      const watch = (trait, react) => {
        const listener = () => errors.guard(() => react(model.get(trait)));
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
      watch("error", errors.show);
      const picks = picker(model);
      cleanups.push(picks.dispose);
      const context = { model, root, watch, picks };
      cleanups.push(errors.guard(() => build(context)));
      for (const { element, dispose } of [progressLine(context), errors, silenceWarning(context)]) {
        root.append(element);
        cleanups.push(dispose);
      }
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
