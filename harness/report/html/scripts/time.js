// Draws the view that shows where the run's time went.

const SLOWEST = 100;
const WAITING = "waiting for cores";
const STAGE_TONES = { configure: "amber", build: "blue", test: "green", [WAITING]: "grey.waiting" };
const toneOf = (stage) => (Object.hasOwn(STAGE_TONES, stage) ? STAGE_TONES[stage] : "grey");

const sumOf = (times) => times.reduce((sum, each) => sum + each.seconds, 0);

/** Return the formatted working time of each stage, and then the total of all waits. */
function timeSpent(spans) {
  const waitsOf = (some) => sumOf(some.flatMap((span) => span.waits));
  const work = [...Map.groupBy(spans, (span) => span.stage)].map(([stage, all]) => [
    stage,
    duration(Math.max(sumOf(all) - waitsOf(all), 0)),
  ]);
  return waitsOf(spans) ? [...work, [WAITING, duration(waitsOf(spans))]] : work;
}

/** Cut a stage into its periods of work and of waiting. */
function piecesOf({ stage, start, seconds, waits }) {
  const pieces = [];
  let done = 0;
  function add(what, until) {
    until = Math.min(until, seconds);
    if (until > done) pieces.push({ stage: what, start: start + done, seconds: until - done });
    done = Math.max(done, until);
  }
  for (const wait of waits) {
    add(stage, wait.start);
    add(WAITING, wait.start + wait.seconds);
  }
  add(stage, seconds);
  return pieces;
}

async function timeView() {
  const [cases, seconds] = await Promise.all([caseTable(), secondsColumn()]);
  const slowest = (what, rows, name) =>
    rows.length && [
      h("h2", `Slowest ${what}`),
      table(
        ["Name", "Cell", "Time"],
        rows,
        ([s, it, cell]) => [name(it), cellLink(cell), time(s)],
        10,
      ),
    ];
  const objects = run.objects.map(([s, name, cell]) => [s, name, run.cells[cell]]);
  const binaryLink = (binary) => link({ view: "cases", q: binary }, binary);
  return [
    h("h2", `Timeline of ${duration(run.seconds)}`),
    timeline(run.cells.filter((cell) => cell.stages.length)),
    slowest("objects to compile", objects, (name) => name),
    slowest("binaries, by the sum of their cases", binaryTimes(cases, seconds), binaryLink),
    slowest("cases", caseTimes(cases, seconds), cases.link),
  ];
}

function timeline(cells) {
  const spans = cells.flatMap((cell) => cell.stages);
  if (!spans.length) return h("p", "No cell recorded a stage.");
  const end = spans.reduce((last, span) => Math.max(last, span.start + span.seconds), 0.001);
  const totals = timeSpent(spans).map(([what, took]) =>
    h(`span.tag.${toneOf(what)}`, `${what} ${took}`),
  );
  function bar({ stage, start, seconds }) {
    const element = h(
      `span.span.${toneOf(stage)}`,
      { title: `${stage}: ${duration(seconds)}` },
      stage,
    );
    element.style.left = `${(100 * start) / end}%`;
    element.style.width = `${(100 * seconds) / end}%`;
    return element;
  }
  const scale = h("div.track.scale", h("span", "0"), time(end / 2), time(end));
  const rows = cells
    .toSorted((a, b) => a.stages[0].start - b.stages[0].start)
    .map((cell) => {
      const pieces = cell.stages.flatMap(piecesOf);
      const work = sumOf(pieces.filter((piece) => piece.stage !== WAITING));
      return [cellLink(cell), h("div.track", pieces.map(bar)), time(work)];
    });
  return h(
    "article.card",
    h("p.tags", h("span.dim", "Over all cells:"), totals),
    h("div.timeline", h("span"), scale, h("small", "without waits"), rows),
  );
}

const longestFirst = (rows) => rows.sort((a, b) => b[0] - a[0]).slice(0, SLOWEST);

function binaryTimes({ binaries, numbers }, seconds) {
  const rows = run.cells.flatMap((cell) => {
    const sums = new Map();
    for (let result = cell.start; result < cell.start + cell.size; result++) {
      const binary = binaries[numbers[result]];
      if (seconds[result]) sums.set(binary, (sums.get(binary) ?? 0) + seconds[result]);
    }
    return [...sums].map(([binary, sum]) => [sum, binary, cell]);
  });
  return longestFirst(rows);
}

/** Return the slowest cases, each once, with the cell in which it took longest. */
function caseTimes({ names, numbers }, seconds) {
  const longest = new Float32Array(names.length);
  const where = new Int32Array(names.length);
  numbers.forEach((each, result) => {
    if (seconds[result] > longest[each]) [longest[each], where[each]] = [seconds[result], result];
  });
  const least = longest.toSorted().at(-SLOWEST) ?? 0;
  const rows = [];
  longest.forEach((most, each) => most && most >= least && rows.push([most, each]));
  return longestFirst(rows).map(([most, each]) => [most, each, cellOf(where[each])]);
}
