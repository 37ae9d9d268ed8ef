// Builds the elements of the views. All text reaches the page through `h`, and never as markup.

const COLOUR_CODE = /\x1b\[[\d;]*[mK]/g;
// This matches control characters, those that reorder or hide text, and lone surrogates.
const UNPRINTABLE =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\p{Cs}]/gu;

function visible(text) {
  const escape = (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  };
  return text.replace(COLOUR_CODE, "").replaceAll("\r\n", "\n").replace(UNPRINTABLE, escape);
}

/** Make an element: `h("a.tag", {href}, "text", [more])`. Falsy children are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { title, ...properties } = children.shift();
    Object.assign(element, properties, title && { title: visible(title) });
  }
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child instanceof Node ? child : visible(String(child)));
  }
  return element;
}

const number = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const hashOf = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, v]) => v))}`;
const link = (state, ...children) => h("a", { href: hashOf(state) }, children);
const cellLink = (cell) => link({ view: "cell", cell: cell.id }, cell.id);
const caseLink = (binary, name) =>
  link({ view: "case", binary, case: name }, name ? [h("span.dim", binary), " ", name] : binary);
const newTag = () => h("span.tag.red.loud", "new");
const placeOf = ({ file, line }) => (line ? `${file}:${line}` : file);
const time = (seconds) => h("span.time", duration(seconds));
const shortPaths = (text) => (run.source.length > 1 ? text.replaceAll(`${run.source}/`, "") : text);
const quoted = (text, { fromEnd } = {}) => h(fromEnd ? "pre.tail" : "pre", shortPaths(text));

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function runName(started, commit) {
  const when = new Date(started * 1000).toISOString().slice(0, 16).replace("T", " ");
  return `${when} UTC${commit ? `, ${commit.slice(0, 10)}` : ""}`;
}

/** Make the coloured label of a status or a verdict. */
function tag(word, count) {
  const [tone, sign] = run.marks[word];
  return h(`span.tag.${tone}`, `${sign} ${count ? `${number(count)} ` : ""}${word}`);
}

/** Make a row with one symbol for each past run, and a last one for this run. */
function strip(words) {
  const signs = words.map((word, night) => {
    const [tone, sign] = run.marks[word] ?? ["grey", ""];
    const { started, commit } = run.nights[night] ?? run;
    const title = `${runName(started, commit)}: ${word ?? "no result"}`;
    return h(`b.sign.${tone}`, { title, role: "img", ariaLabel: title }, sign);
  });
  return h("span.strip", signs);
}

/** Fill `parent` with the first `size` items, and return the button that adds more. */
function pager(parent, items, draw, size) {
  const onclick = () => (button.clicks++, more(Math.max(size, 50)));
  const button = h("button.more", { onclick, clicks: 0 });
  let shown = 0;
  function more(count) {
    parent.append(...Array.from(items.slice(shown, shown + count), (e, n) => draw(e, shown + n)));
    shown += count;
    button.textContent = `Show more (${number(items.length - shown)} left)`;
    button.hidden = shown >= items.length;
  }
  more(size);
  return button;
}

function paged(selector, items, draw, size) {
  const parent = h(selector);
  return h("div", parent, pager(parent, items, draw, size));
}

function table(headings, items, columnsOf, size = 50) {
  const body = h("tbody");
  const draw = (item) =>
    h(
      "tr",
      columnsOf(item).map((column) => h("td", column)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", heading)),
    ),
  );
  return h("div.wide", h("table.list", head, body), pager(body, items, draw, size));
}

/** Make a collapsible card, whose body is drawn when it is first opened. */
function card(summary, body, open = false) {
  const element = h("details.card", { open }, h("summary", summary));
  element.fill = memo(async () => element.append(h("div.body", await body())));
  element.addEventListener("toggle", () => element.open && element.fill());
  return element;
}

function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value && value.length !== 0);
  return h(
    "dl",
    given.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

const cellLinks = (cells, size = 8) => paged("div.row", cells, cellLink, size);

function command(text) {
  const shown = h("pre", text);
  const button = h("button", { onclick: copy, ariaLive: "polite" }, "Copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // A page that is served without TLS has no clipboard.
      getSelection().selectAllChildren(shown);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }
  const caution = `${run.masked} hides a possible secret. Fill it in before you run this.`;
  return [h("div.command", shown, button), text.includes(run.masked) && h("p.dim", caution)];
}

function logLink(path) {
  const href = `./${path.toWellFormed().split("/").map(encodeURIComponent).join("/")}`;
  return h("a", { href }, path.split("/").pop());
}
