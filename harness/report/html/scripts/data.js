// Reads the blocks that blocks.py writes. A result is identified by its index in the columns.

const RED = 0x80;
const NEW = 0x40;
const CODE = 0x3f;
// These statuses of a cell explain why a case has no verdict.
const UNTESTED = ["excluded", "unavailable", "configure-failed", "mismatch", "build-failed"];

function memo(make) {
  const made = new Map();
  return (key) => (made.has(key) || made.set(key, make(key)), made.get(key));
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const characters = atob(text);
  return new Uint8Array(characters.length).map((_, place) => characters.charCodeAt(place));
}

function unpacked(name) {
  const packed = fromBase64(document.getElementById(`block-${name}`).textContent);
  return new Response(new Response(packed).body.pipeThrough(new DecompressionStream("deflate")));
}

const json = memo((name) => unpacked(name).json());
const column = async (name, Type) => new Type(await unpacked(name).arrayBuffer());

const order = memo(async (place) => {
  const numbers = await column(`order-${place}`, Int32Array);
  for (let n = 1; n < numbers.length; n++) numbers[n] += numbers[n - 1];
  return numbers;
});

/** Give each cell its number, and the index at which its results start. */
function layOut(cells) {
  let start = 0;
  for (const [place, cell] of cells.entries()) {
    if (!cell) continue;
    Object.assign(cell, { number: place, start });
    start += cell.size;
  }
}

/** Return a function that maps a key below `keyCount` to the results that have it, in order. */
function indexBy(keys, keyCount) {
  const starts = new Int32Array(keyCount + 1);
  for (let n = 0; n < keys.length; n++) starts[keys[n] + 1]++;
  for (let key = 0; key < keyCount; key++) starts[key + 1] += starts[key];
  const next = starts.slice();
  const results = new Int32Array(keys.length);
  for (let n = 0; n < keys.length; n++) results[next[keys[n]]++] = n;
  return (key) => results.subarray(starts[key], starts[key + 1]);
}

const [run, verdicts, causes] = await Promise.all([
  json("run"),
  column("verdicts", Uint8Array),
  column("causes", Int32Array),
]);
layOut(run.cells);
for (const night of run.nights) layOut(night.cells);

// The keys are the ids as URLs have them, because a URL cannot hold a lone surrogate.
const cellsById = new Map(run.cells.map((cell) => [cell.id.toWellFormed(), cell]));
const hasBaseline = run.changes?.since != null;
const verdictOf = (result) => run.verdicts[verdicts[result] & CODE];
const cellOf = (result) => run.cells.findLast((cell) => cell.start <= result);
const secondsColumn = memo(() => column("seconds", Float32Array));
const nightColumn = memo((night) => column(`night-${night}`, Uint8Array));

/** Load the cases. `numbers` maps a result to its case, which indexes `binaries` and `names`. */
const caseTable = memo(async () => {
  const listed = await json("names");
  const binaries = new Array(listed.cases.length);
  let start = 0;
  for (const [binary, size] of listed.binaries) binaries.fill(binary, start, (start += size));
  const numbers = new Int32Array(verdicts.length);
  const orders = await Promise.all(run.cells.map((cell) => order(cell.order)));
  for (const cell of run.cells) numbers.set(orders[cell.number], cell.start);
  return {
    binaries,
    names: listed.cases,
    numbers,
    resultsOf: indexBy(numbers, binaries.length),
    link: (each) => caseLink(binaries[each], listed.cases[each]),
  };
});

async function detailOf(result) {
  const start = run.details.findLast((first) => first <= result);
  const found = start === undefined ? null : (await json(`details-${start}`))[result];
  const [message, output, option, attempts, debug] = found ?? [];
  return { message, output, option, attempts, debug };
}

/**
 * Return a function that maps a result of a case to its verdicts, from the oldest run to this one.
 */
function historyOf(caseNumber) {
  const placeIn = memo(async (place) => (await order(place)).indexOf(caseNumber));
  async function earlier(cell, night) {
    const place = cell ? await placeIn(cell.order) : -1;
    if (place < 0) return UNTESTED.includes(cell?.status) ? cell.status : null;
    return run.verdicts[(await nightColumn(night))[cell.start + place]];
  }
  return (result) => {
    const { number } = cellOf(result);
    const past = run.nights.map(({ cells }, night) => earlier(cells[number], night));
    return Promise.all([...past, verdictOf(result)]);
  };
}

const statusesOf = (cell) => [...run.nights.map((n) => n.cells[cell.number]?.status), cell.status];

/** Make labels that count the verdicts in `codes`. With `filters`, each links to its cases. */
function tally(codes, filters) {
  const counts = new Int32Array(run.verdicts.length);
  for (let n = 0; n < codes.length; n++) counts[codes[n] & CODE]++;
  const tags = run.verdicts.map((verdict, code) => {
    const shown = counts[code] && tag(verdict, counts[code]);
    return shown && filters ? link({ view: "cases", ...filters, verdict }, shown) : shown;
  });
  return h("span.tags", tags);
}
