// Builds elements. Strings become text nodes, so a name from a model is never read as markup.

/**
 * The element that a spec such as "input.wb-input" makes.
 * @template {string} Spec
 * @typedef {Spec extends `${infer Tag}.${string}` ? ElementOf<Tag>
 *   : Spec extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Spec] : HTMLElement} ElementOf
 */

/**
 * h("div.a.b", {title, onclick, "aria-label": ...}, ...children); the properties are optional.
 * @template {string} Spec
 * @param {Spec} spec
 * @param {...any} children
 * @returns {ElementOf<Spec>}
 */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (name.includes("-")) element.setAttribute(name, value);
    // Not as a property, where a handler that happens to return false cancels the key or click.
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element[name] = value;
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function button(label, title, onclick) {
  return h("button.wb-button", { type: "button", title, onclick }, label);
}

export function setPressed(element, isPressed) {
  element.setAttribute("aria-pressed", String(isPressed));
}

const ICONS = {
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  expand: "M4.5 6L8 2.5 11.5 6M4.5 10L8 13.5 11.5 10",
  collapse: "M4.5 2.5L8 6l3.5-3.5M4.5 13.5L8 10l3.5 3.5",
  back: "M10 3.5L5.5 8l4.5 4.5",
  forward: "M6 3.5L10.5 8 6 12.5",
  first: "M8 3.5L3.5 8 8 12.5M12.5 3.5L8 8l4.5 4.5",
  last: "M8 3.5L12.5 8 8 12.5M3.5 3.5L8 8l-4.5 4.5",
  up: "M3.5 10L8 5.5l4.5 4.5",
  down: "M3.5 6L8 10.5 12.5 6",
  close: "M4 4l8 8M12 4l-8 8",
  panel: "M2.5 3h11v10h-11zM10 3v10",
  screen: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  run: "M5 3l8 5-8 5z",
};

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.classList.add("wb-icon");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function iconButton(name, title, onclick) {
  const properties = { type: "button", title, onclick, "aria-label": title };
  return h("button.wb-button.wb-square", properties, icon(name));
}

/** A small square in a colour of the theme. */
export function swatch(role) {
  return h("span.wb-swatch", { style: `background: var(--wb-${role})` });
}

/** A row of buttons of which one is pressed. `options` maps values to labels. */
export function choice(label, options, onChoose) {
  const element = h("span.wb-joined", { role: "group", "aria-label": label });
  const offer = (offered) =>
    fill(
      element,
      Object.entries(offered).map(([value, text]) =>
        h("button.wb-button", { type: "button", value, onclick: () => onChoose(value) }, text),
      ),
    );
  offer(options);
  const set = (value) =>
    element.querySelectorAll("button").forEach((each) => setPressed(each, each.value === value));
  return { element, offer, set };
}
