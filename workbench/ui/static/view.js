// What every widget shares: the themed root, with the notices at its foot (see view.py).

import { h } from "./dom.js";
import { picker, shownVersions, update } from "./messages.js";
import { errorBanner, progressLine, silenceWarning } from "./notices.js";

const CONTROLS = "button, label, summary, select, input:not([type=range]), [role=option]";

/**
 * Wraps `build({model, root, watch, mirror, picks})`, which may return a function that cleans up.
 *
 * `watch(trait, react)` calls `react` now and on each change. `mirror(traits, show)` is for controls
 * that the user changes too. It returns an `ask(action, args)` to send those changes with, and
 * calls `show` only once Python has answered them all, whether it took them or not.
 */
export function view(className, build) {
  return {
    render({ model, el }) {
      const cleanups = [];
      const errors = errorBanner(model);
      const root = h(`div.wb-view.${className}`);
      const clicks = clickGuard(root);
      const picks = picker(model);
      cleanups.push(clicks.dispose, picks.dispose);
      const onChange = (trait, listener) => {
        model.on(`change:${trait}`, listener);
        cleanups.push(() => model.off(`change:${trait}`, listener));
      };
      const watch = (trait, react) => {
        const show = () => errors.guard(() => react(model.get(trait)));
        onChange(trait, () => clicks.whenReleased(show));
        show();
      };
      const mirror = (traits, show) => {
        const attempt = () => {
          if (picks.isWaiting()) picks.whenAnswered(attempt);
          else if (clicks.isPressed()) clicks.whenReleased(attempt);
          else errors.guard(show);
        };
        for (const trait of traits) onChange(trait, attempt);
        attempt();
        return (action, args) => {
          picks.ask(action, args);
          attempt();
        };
      };
      watch("version", (version) => shownVersions.set(model, version));
      el.classList.add("wb-host");
      el.append(root);
      watch("height", (height) =>
        root.style.setProperty("--wb-height", height ? `${height}px` : ""),
      );
      cleanups.push(keepKeys(root));
      cleanups.push(followTheme(model, root, watch));
      watch("error", errors.show);
      const context = { model, root, watch, mirror, picks };
      cleanups.push(errors.guard(() => build(context)));
      for (const { element, dispose } of [progressLine(context), errors, silenceWarning(context)]) {
        root.append(element);
        cleanups.push(dispose);
      }
      return () => cleanups.forEach((cleanup) => cleanup?.());
    },
  };
}

/**
 * A click is lost if its control is replaced or moved between the press and the release, as when
 * the press ends the editing of a field and Python answers. `whenReleased(show)` waits that out.
 */
function clickGuard(root) {
  let isDown = false;
  let timer;
  const held = new Set();
  const release = () => {
    isDown = false;
    for (const show of [...held]) {
      held.delete(show);
      show();
    }
  };
  const press = ({ target }) => {
    clearTimeout(timer);
    if (target.closest(CONTROLS)) isDown = true;
    else release();
  };
  // An open menu keeps the release to itself, so any sign that the button is up will do.
  const lift = (event) => {
    if (!isDown || (event.type === "pointermove" && event.buttons)) return;
    clearTimeout(timer);
    timer = setTimeout(release); // the click follows the release
  };
  const listening = new AbortController();
  const options = { capture: true, signal: listening.signal };
  root.addEventListener("pointerdown", press, options);
  for (const type of ["pointerup", "pointermove", "pointercancel", "input", "keyup"])
    window.addEventListener(type, lift, options);
  return {
    isPressed: () => isDown,
    whenReleased: (show) => (isDown ? held.add(show) : show()),
    dispose: () => listening.abort(),
  };
}

/** JupyterLab would take our keys as commands. It keeps those that save and that run the cell. */
function keepKeys(root) {
  let marked = null;
  const decide = ({ key, ctrlKey, metaKey, shiftKey, target }) => {
    const saves = key === "s" && (ctrlKey || metaKey);
    const runsCell = key === "Enter" && shiftKey && !target.matches?.("input, textarea");
    // The mark goes on the control: a shortcut for `:focus` would match it before a mark above.
    marked?.removeAttribute("data-lm-suppress-shortcuts");
    const isOurs = target instanceof Element && root.contains(target);
    marked = isOurs && !saves && !runsCell ? target : null;
    marked?.setAttribute("data-lm-suppress-shortcuts", "");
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
