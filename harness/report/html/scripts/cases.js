// Draws the search over all cases, and the view of one case across cells and past runs.

const searchable = memo(async () => {
  const { binaries, names } = await caseTable();
  return names.map((name, each) => `${binaries[each]} ${name ?? ""}`);
});

/** Rank a verdict's byte: new failures are highest, then other failures, then other non-passes. */
const urgency = (byte) => (byte & NEW ? 4 : byte & RED ? 3 : byte & CODE ? 2 : 1);

function verdictFilter(word) {
  if (!word) return () => true;
  const flag = { red: RED, new: NEW }[word];
  const code = run.verdicts.indexOf(word);
  return flag ? (byte) => byte & flag : (byte) => (byte & CODE) === code;
}

/** Return the cases that have every word in their name, and a result that the filters accept. */
async function search({ q = "", verdict }, cell) {
  const { numbers, names } = await caseTable();
  const admits = verdictFilter(verdict);
  const ranks = new Uint8Array(names.length);
  const end = cell ? cell.start + cell.size : verdicts.length;
  for (let result = cell?.start ?? 0; result < end; result++) {
    const byte = verdicts[result];
    if (admits(byte)) ranks[numbers[result]] = Math.max(ranks[numbers[result]], urgency(byte));
  }
  const pattern = (word) => new RegExp(word.replace(/[^\w]/g, "\\$&"), "i");
  const words = q
    .split(/[\s*]+/)
    .filter(Boolean)
    .map(pattern);
  const texts = words.length && (await searchable());
  const found = [[], [], [], [], []];
  for (let each = 0; each < ranks.length; each++) {
    if (ranks[each] && words.every((word) => word.test(texts[each]))) found[ranks[each]].push(each);
  }
  return [].concat(...found.reverse());
}

function choice(label, key, state, options) {
  const all = [["", "any"], ...options];
  const items = all.map(([value, text]) => h("option", { value }, text ?? value));
  const onchange = (event) => amend({ [key]: event.target.value });
  const select = h("select", { id: `by-${key}`, onchange }, items);
  select.value = state[key] ?? "";
  return h("label", `${label} `, select);
}

async function casesView(state) {
  const cell = cellsById.get(state.cell);
  const [cases, seconds] = await Promise.all([caseTable(), secondsColumn()]);
  const found = await search(state, cell);
  const kinds = [["red", "any failure"], ...(hasBaseline ? [["new", "new failure"]] : [])];
  function row(each) {
    const results = cases.resultsOf(each).filter((result) => !cell || cellOf(result) === cell);
    const codes = results.map((result) => verdicts[result]);
    const longest = results.reduce((most, result) => Math.max(most, seconds[result]), 0);
    const isNew = codes.some((byte) => byte & NEW);
    return [[cases.link(each), " ", isNew && newTag()], tally(codes), time(longest)];
  }
  return [
    h(
      "div.row.filters",
      h(
        "h2",
        { role: "status" },
        `${number(found.length)} of ${counted(cases.names.length, "case")}`,
      ),
      choice("Verdict", "verdict", state, [...kinds, ...run.verdicts.map((word) => [word])]),
      choice(
        "Cell",
        "cell",
        state,
        run.cells.filter((c) => c.size).map((c) => [c.id]),
      ),
    ),
    found.length
      ? table(["Case", "Results", "Longest"], found, row)
      : cases.names.length && h("p", "No case matches the search and the filters."),
  ];
}

async function caseView({ binary = "", case: name = "" }) {
  const [cases, seconds] = await Promise.all([caseTable(), secondsColumn()]);
  // A URL cannot hold a lone surrogate.
  const same = (text, asked) => (text ?? "").toWellFormed() === asked;
  const each = cases.names.findIndex((n, at) => same(n, name) && same(cases.binaries[at], binary));
  if (each < 0) return h("p", `This run has no result for ${binary} ${name}.`);
  const results = [...cases.resultsOf(each)];
  results.sort((a, b) => urgency(verdicts[b]) - urgency(verdicts[a]));
  const having = new Set(results.map(cellOf));
  const without = run.cells.filter((cell) => !having.has(cell) && cell.status !== "excluded");
  const histories = await Promise.all(results.map(historyOf(each)));
  function draw(result, place) {
    const summary = [
      tag(verdictOf(result)),
      verdicts[result] & NEW && newTag(),
      h("h3", cellOf(result).id),
      h("span.row", run.nights.length && strip(histories[place]), time(seconds[result])),
    ];
    const body = async () =>
      facts({ Cell: cellLink(cellOf(result)), ...(await resultFacts(result)) });
    return card(summary, body, place === 0 && verdictOf(result) !== "passed");
  }
  const past =
    run.nights.length && `The symbols show ${counted(run.nights.length, "past run")}, then this run.`;
  return [
    h("h2", h("span.dim", cases.binaries[each]), " ", cases.names[each]),
    h("p.row.news", tally(results.map((result) => verdicts[result])), h("span.dim", past)),
    paged("div", results, draw, 50),
    without.length && [h("h2", "Cells with no result for this case"), byStatus(without)],
  ];
}

function byStatus(cells) {
  const groups = [...Map.groupBy(cells, (cell) => cell.status)];
  return table(["Status", "Cells"], groups, ([status, some]) => [tag(status), cellLinks(some)]);
}
