// Build elements. A string only ever becomes a text node, so a transcript's text stays text.

const $ = (id) => document.getElementById(id);
const GIVEN = JSON.parse($("given").textContent);
const LAYERS = ["control", "state", "evidence", "history"];
// A model reads these, though a screen shows nothing of them. Tag characters can spell whole sentences.
const INVISIBLE = /((?:(?![\t\n])[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}\ufff9-\ufffb])+)/u;
const TAGS = /^[\u{e0020}-\u{e007e}]+$/u;
// Ordinary spelling: how an emoji is drawn or joined, and the joiners of Persian and the Indian scripts.
// Each is the character before, the run, and the start of what follows.
const ORDINARY = [
  [/\p{Extended_Pictographic}/u, /^[\ufe0e\ufe0f]$/, /^/],
  [/[\d#*]/, /^\ufe0f$/, /^\u20e3/],
  [/[\p{Extended_Pictographic}\p{Emoji_Modifier}]/u, /^\ufe0f?\u200d$/, /^\p{Extended_Pictographic}/u],
  [/[\u0600-\u06ff\u0900-\u0dff]/, /^[\u200c\u200d]$/, /^[\u0600-\u06ff\u0900-\u0dff]/],
];

function spelled(run) {
  const code = (character) => character.codePointAt(0).toString(16);
  const escape = (each) => (each.length > 1 ? `\\u{${code(each)}}` : `\\u${code(each).padStart(4, "0")}`);
  const ascii = (tags) => [...tags].map((each) => String.fromCharCode(each.codePointAt(0) - 0xe0000)).join("");
  return run
    .split(/([\u{e0020}-\u{e007e}]+)/u)
    .map((part) => (TAGS.test(part) ? `⟦in tag characters: ${ascii(part)}⟧` : [...part].map(escape).join("")))
    .join("");
}

// A text as children, with each run of invisible characters spelled out.
function printable(text) {
  const parts = String(text).replaceAll("\r\n", "\n").split(INVISIBLE);
  return parts.map((part, at) => {
    if (at % 2 === 0) return part;
    const around = [[...parts[at - 1].slice(-2)].at(-1) ?? "", part, parts[at + 1].slice(0, 2)];
    if (ORDINARY.some((patterns) => patterns.every((each, place) => each.test(around[place])))) return part;
    return h("span.invisible", { title: "Invisible characters, which the model can read" }, spelled(part));
  });
}

function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child) for (const each of child instanceof Node ? [child] : printable(child)) fragment.append(each);
  }
  element.replaceChildren(fragment);
  return element;
}

// As `fill`, for what is drawn again while someone may be using it. If it would look the same it is left alone, so
// its handlers must look up what they need when they run. Otherwise the focus goes to the control in the same place.
function refill(element, ...children) {
  const fresh = h("", children);
  if (element.drawn === fresh.innerHTML) return element;
  const controls = () => [...element.querySelectorAll("a, button, select, pre")];
  const [focused, place] = [document.activeElement, controls().indexOf(document.activeElement)];
  element.drawn = fresh.innerHTML;
  element.replaceChildren(...fresh.childNodes);
  const same = place >= 0 && (controls().find((each) => each.href && each.href === focused.href) ?? controls()[place]);
  if (same) same.focus({ preventScroll: true });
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

// As `money` in audit/figures.py, so that the page and the terminal agree to the last digit.
function dollars(value, beside = 0) {
  const [whole, fraction] = Math.abs(value)
    .toFixed(Math.max(Math.abs(value), beside) >= 1 ? 2 : 4)
    .split(".");
  return `${value < 0 ? "−" : ""}$${number(Number(whole))}.${fraction}`;
}

const dateOf = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

// Shows the last `limit` items, and the others on request, so that no step is slow to draw.
function lastOf(items, limit, draw) {
  const rest = items.slice(0, -limit);
  const reveal = () => more.replaceWith(lastOf(rest, limit * 4, draw));
  const more =
    rest.length > 0 && h("button.more", { onclick: reveal }, `Show more of the ${number(rest.length)} before`);
  return h("", more, items.slice(-limit).map(draw));
}
