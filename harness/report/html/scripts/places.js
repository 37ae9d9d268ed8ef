// Remembers the reader's position for each entry in the browser's history: the scroll offset, the
// cards that are open, and how far each list has been expanded.

const main = document.querySelector("main");
const places = new Map(history.state?.places);
let step;

/** Enter the current history entry, and return the position at which the reader left it, if any. */
function enterStep() {
  step = history.state?.step ?? Math.random();
  history.replaceState({ step }, "");
  return places.get(step);
}

function pathOf(element) {
  const parent = element.parentElement;
  return element === main ? [] : [...pathOf(parent), [...parent.children].indexOf(element)];
}

function leaveStep() {
  const parts = [...main.querySelectorAll("details, button.more")]
    .map((element) => ({ path: pathOf(element), open: element.open, clicks: element.clicks }))
    // A card or a list must be expanded before the things inside it.
    .sort((a, b) => a.path.length - b.path.length);
  places.set(step, { parts, scroll: [scrollX, scrollY] });
}

async function returnTo({ parts, scroll }) {
  const returning = step;
  for (const { path, open, clicks } of parts) {
    const element = path.reduce((parent, child) => parent?.children[child], main);
    if (element?.matches("details")) {
      element.open = open;
      if (open) await element.fill?.();
    }
    while (element?.clicks < clicks) element.click();
    if (step !== returning) return;
  }
  scrollTo(...scroll);
}

// The browser would scroll before the view is drawn.
history.scrollRestoration = "manual";
// A link to a log leaves the page, and Back may then load the page again.
addEventListener("beforeunload", () => {
  leaveStep();
  history.replaceState({ step, places: [...places].slice(-50) }, "");
});
