// Build elements. A string only ever becomes a text node, so a transcript's text stays text.

const $ = (id) => document.getElementById(id);
const GIVEN = JSON.parse($("given").textContent);
const LAYERS = ["control", "state", "evidence", "history"];
const INVISIBLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function printable(text) {
  const spelled = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replaceAll("\r\n", "\n").replace(INVISIBLE, spelled);
}

function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child) fragment.append(child instanceof Node ? child : printable(child));
  }
  element.replaceChildren(fragment);
  return element;
}

function built(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

// h("p.notice", {title: "…"}, "text", child). Children that are falsy are left out.
const h = (selector, ...children) => built((tag) => document.createElement(tag), selector, children);
const svg = (selector, ...children) =>
  built((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

const chip = (text, tone = "") => h(`span.chip.${tone}`, text);
const link = (text, onclick) => h("button.link", { onclick }, text);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item)), 0);
const number = (value) => Math.round(value).toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const percent = (share) => `${Math.round(share * 100)}%`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function dollars(value) {
  const digits = Math.abs(value) >= 1 ? 2 : 4;
  const amount = Math.abs(value).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
  return `${value < 0 ? "−" : ""}$${amount}`;
}

// Shows the last `limit` items, and the others on request, so that no step is slow to draw.
function lastOf(items, limit, draw) {
  const rest = items.slice(0, -limit);
  const reveal = () => more.replaceWith(lastOf(rest, limit * 4, draw));
  const more =
    rest.length > 0 && h("button.more", { onclick: reveal }, `Show more of the ${number(rest.length)} before`);
  return h("", more, items.slice(-limit).map(draw));
}
