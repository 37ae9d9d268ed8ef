// Draws the view that the URL's hash names, and handles the keyboard.

const comparison = document.getElementById("comparison");
const firstTab = comparison ? "Comparison" : "Failures";
const VIEWS = new Map([
  ["failures", { draw: failuresView, tab: firstTab, count: run.faults.length, hasGrid: true }],
  ["changes", { draw: changesView, tab: run.changes && "Changes" }],
  ["diagnostics", { draw: diagnosticsView, tab: "Diagnostics", count: run.diagnostics }],
  ["cases", { draw: casesView, tab: "Cases" }],
  ["time", { draw: timeView, tab: "Time" }],
  ["cell", { draw: cellView, hasGrid: true }],
  ["case", { draw: caseView }],
]);
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const view = document.getElementById("view");
const grid = document.getElementById("cells");
const tiles = [...grid.querySelectorAll(".tile")];
const searchBox = h("input", {
  type: "search",
  placeholder: "Search cases  /",
  ariaLabel: "Search cases",
});
const tabs = [...VIEWS]
  .filter(([, { tab }]) => tab)
  .map(([name, { tab, count }]) =>
    link({ view: name }, tab, count && h("small", ` ${number(count)}`)),
  );
const currentState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let drawings = 0;

/** Draw the current view, and then call `settle` to restore the reader's position. */
async function draw(settle) {
  const drawing = ++drawings;
  const state = currentState();
  const name = VIEWS.has(state.view) ? state.view : "failures";
  const chosen = VIEWS.get(name);
  view.ariaBusy = true;
  const content = h("div", await chosen.draw(state));
  if (drawing !== drawings) return; // A newer drawing has started.
  const focused = view.contains(document.activeElement) && document.activeElement;
  view.replaceChildren(content);
  if (focused) (document.getElementById(focused.id) ?? view).focus({ preventScroll: true });
  grid.hidden = !chosen.hasGrid;
  for (const each of [findings, comparison]) if (each) each.hidden = name !== "failures";
  for (const tab of tabs) tab.ariaCurrent = tab.hash === hashOf({ view: name }) || null;
  for (const tile of tiles) tile.ariaCurrent = tile.hash === location.hash || null;
  await settle?.();
  if (drawing === drawings) view.ariaBusy = false;
}

/** Change the view's filters, without adding an entry to the browser's history. */
function amend(changes) {
  history.replaceState({ step }, "", hashOf({ ...currentState(), ...changes }));
  draw();
}

function onSearch() {
  if (currentState().view !== "cases") {
    leaveStep();
    history.pushState(null, "", hashOf({ view: "cases" }));
    enterStep();
  }
  amend({ q: searchBox.value });
}

function onNavigation() {
  // While a view is being drawn, the page does not show the position that should be saved.
  if (view.ariaBusy === "false") leaveStep();
  return arrive(bringIntoSight);
}

/** Draw the current history entry as the reader left it. For a new entry, call `otherwise`. */
function arrive(otherwise) {
  const place = enterStep();
  searchBox.value = currentState().q ?? "";
  return draw(place ? () => returnTo(place) : otherwise);
}

function bringIntoSight() {
  // On a narrow screen, or under a wide grid, a cell's view would begin out of sight.
  const isBelow = view.getBoundingClientRect().top > innerHeight * 0.7;
  if (isBelow) view.scrollIntoView();
  else if (view.getBoundingClientRect().top < 0) scrollTo(0, 0);
}

function moveInGrid(event) {
  const from = event.target.closest("td");
  if (!MOVES[event.key] || !from || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, across] = MOVES[event.key];
  const { rows } = from.closest("table");
  let [row, place] = [from.parentElement.rowIndex, from.cellIndex];
  for (let next; (next = rows[(row += down)]?.cells[(place += across)]);) {
    if (next.firstElementChild) return next.firstElementChild.focus();
  }
}

/** Make one tile the table's only stop for the Tab key, however many cells there are. */
function makeTabStop(stop) {
  for (const tile of grid.querySelectorAll("td .tile")) tile.tabIndex = tile === stop ? 0 : -1;
}

function onKey(event) {
  if (event.key === "/" && event.target !== searchBox && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    searchBox.focus();
    searchBox.select();
  } else if (event.target === searchBox && ["Enter", "ArrowDown"].includes(event.key)) {
    event.preventDefault();
    view.querySelector("tbody a")?.focus();
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

for (const tile of tiles) {
  tile.href = hashOf({ view: "cell", cell: run.cells[tile.dataset.cell].id });
  tile.ariaLabel = tile.title;
}
makeTabStop(grid.querySelector("td .tile.red") ?? tiles[0]);
const themeButton = h(
  "button",
  { onclick: toggleTheme, title: "Light or dark", ariaLabel: "Light or dark" },
  "◐",
);
document.querySelector("nav").append(...tabs, searchBox, themeButton);
document.getElementById("took").textContent = duration(run.seconds);
searchBox.addEventListener("input", onSearch);
grid.addEventListener("keydown", moveInGrid);
grid.addEventListener("focusin", ({ target }) => target.closest("td") && makeTabStop(target));
addEventListener("keydown", onKey);
// Unlike hashchange, this event also fires for a link to the view that is already showing.
addEventListener("popstate", onNavigation);
await arrive();
