// Draws the first view, which shows each cause of failure once, with the new ones first.

const OPEN_AT_FIRST = 1;

const rankedFaults = memo(() => {
  const resultsOf = run.faults.length && indexBy(causes, run.faults.length + 1);
  const broken = new Set(hasBaseline ? run.changes.newlyBroken : []);
  const faults = run.faults.map((fault, place) => {
    const results = resultsOf(place + 1);
    const cells = fault.cells.map((each) => run.cells[each]);
    const fresh = results.length
      ? results.reduce((sum, result) => sum + Boolean(verdicts[result] & NEW), 0)
      : cells.filter((cell) => broken.has(cell.id)).length;
    return { ...fault, cells, results, fresh };
  });
  return faults.sort((a, b) => Boolean(b.fresh) - Boolean(a.fresh));
});

async function failuresView() {
  const faults = rankedFaults();
  if (comparison && !faults.length) return [];
  const title = faults.length
    ? `${counted(faults.length, "cause")} of failure`
    : "No failure was recorded";
  return [
    h("h2", title),
    news(),
    await faultCards(faults),
    verdicts.length && [h("h2", counted(verdicts.length, "result")), tally(verdicts, {})],
    shortfalls(),
  ];
}

/** Make a card for each group of failures. With `within`, the examples come from that cell. */
async function faultCards(faults, within) {
  const cases = faults.some((fault) => fault.results.length) && (await caseTable());
  function draw(fault, place) {
    const named = [...new Set(fault.results.map((result) => cases.numbers[result]))];
    const body = () => faultBody(fault, named, within ?? fault.cells[0]);
    return card(faultSummary(fault, named, cases), body, place < OPEN_AT_FIRST);
  }
  return paged("div", faults, draw, 25);
}

function faultSummary(fault, named, cases) {
  const size = fault.results.length || fault.cells.length;
  const partly = fault.fresh < size && `${number(fault.fresh)} of ${number(size)} new`;
  const age = fault.fresh ? h("span.tag.red.loud", partly || "new") : h("span.tag.grey", "not new");
  const others = named.length > 1 && h("small", ` and ${counted(named.length - 1, "other case")}`);
  const name = named.length && [cases.names[named[0]] ?? cases.binaries[named[0]], others];
  const how = named.length ? verdictOf(fault.results[0]) : fault.cells[0].status;
  return [
    hasBaseline && age,
    h("h3", name || fault.title),
    name && h("code.gist", { title: fault.title }, fault.title),
    h(
      "span.row",
      h("span", `${how} in ${counted(fault.cells.length, "cell")}`),
      h(
        "b",
        onlyWith(fault.cells, named.length ? exercising(named, cases) : reaching(fault.stage)),
      ),
      fault.file && h("code", placeOf(fault)),
    ),
  ];
}

/**
 * Return the cells that ran any of the first ten cases. Other cells say nothing about the failure.
 */
function exercising(named, cases) {
  const ran = (result) => !["skipped", "disabled", "not-run"].includes(verdictOf(result));
  const results = named.slice(0, 10).flatMap((each) => [...cases.resultsOf(each)].filter(ran));
  return results.map(cellOf);
}

/** Return the cells that got as far as a stage. */
function reaching(stage) {
  const stopped = ["excluded", "unavailable", "interrupted"];
  if (stage !== "configure") stopped.push("configure-failed", "mismatch");
  return run.cells.filter((cell) => !stopped.includes(cell.status));
}

/** Name the axis values that set `cells` apart from all other cells that were tried, if any do. */
function onlyWith(cells, tried) {
  const valueOf = (cell, axis) => cell.axes[axis] ?? "default";
  const failing = new Set(cells);
  const hasAxes = (cell) => Object.keys(cell.axes).length;
  let others = tried.filter((cell) => hasAxes(cell) && !failing.has(cell));
  const limits = [...new Set(tried.flatMap((cell) => Object.keys(cell.axes)))]
    .map((axis) => [axis, [...new Set(cells.map((cell) => valueOf(cell, axis)))]])
    .sort(([, a], [, b]) => a.length - b.length);
  const told = [];
  for (const [axis, values] of limits) {
    const left = others.filter((cell) => values.includes(valueOf(cell, axis)));
    if (left.length < others.length) told.push(`${axis} ${values.join(", ")}`);
    others = left;
  }
  const explains = told.length && !others.length && cells.every(hasAxes);
  return explains ? `only with ${told.join("; ")}` : "";
}

async function faultBody(fault, named, cell) {
  const example = fault.results.find(
    (result) => cell.start <= result && result < cell.start + cell.size,
  );
  if (example === undefined) return breakage(fault, cell);
  const cases = await caseTable();
  const history = run.nights.length && (await historyOf(cases.numbers[example])(example));
  return facts({
    Cases: named.length > 1 && paged("div.row", named, cases.link, 4),
    Cells: fault.cells.length > 1 && cellLinks(fault.cells),
    Example: [cases.link(cases.numbers[example]), " in ", cellLink(cell)],
    "Past runs": history && strip(history),
    ...(await resultFacts(example)),
  });
}

async function breakage(fault, cell) {
  const isIt = (d) => d.severity === "error" && fault.file && placeOf(d) === placeOf(fault);
  const wordings = (await json("diagnostics")).find(isIt)?.wordings ?? [];
  const said = wordings.find((each) => each.firstIn.includes(cell.number));
  const isReason = cell.number in fault.firstIn;
  return facts({
    Cells: fault.cells.length > 1 && cellLinks(fault.cells),
    Example: [cellLink(cell), cell.log && [", ", logLink(cell.log)]],
    "Past runs": run.nights.length && strip(statusesOf(cell)),
    Error: quoted(said?.text || (isReason && cell.reason) || said?.message || fault.title),
    ...cell.leftOut,
    Reproduce: cell.command && command(cell.command),
  });
}

async function resultFacts(result) {
  const { message, output, option, attempts, debug } = await detailOf(result);
  const cell = cellOf(result);
  // A message of several lines comes from the framework, and the output only repeats it.
  const isChecked = Boolean(output?.includes("Sanitizer"));
  const open = isChecked || !message?.includes("\n");
  const printed = output && quoted(output, { fromEnd: !isChecked });
  return {
    Message: message && quoted(message),
    Output: output && h("details", { open }, h("summary", "As printed"), printed),
    Attempts: attempts,
    Reproduce: option && cell.command && command(`${cell.command} ${option}`),
    Debug: debug && cell.shell && command(`${cell.shell} ${debug}`),
  };
}

/** Make the table that explains the cells that are neither red nor green. */
function shortfalls() {
  const short = run.cells.filter((cell) => !["red", "green"].includes(run.marks[cell.status][0]));
  const groups = [...Map.groupBy(short, (cell) => `${cell.status} ${cell.reason}`).values()];
  const row = (cells) => [tag(cells[0].status), cells[0].reason, cellLinks(cells, 4)];
  const headings = ["Status", "Why", "Cells"];
  return groups.length && [h("h2", "Not tested in full"), table(headings, groups, row, 10)];
}
