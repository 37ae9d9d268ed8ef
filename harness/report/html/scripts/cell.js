// Draws the view of one cell: its settings, its status and its failures.

async function cellView(state) {
  const cell = cellsById.get(state.cell);
  if (!cell) return h("p", `This run has no cell ${state.cell}.`);
  const isReason = (fault) => cell.number in fault.firstIn;
  const faults = rankedFaults()
    .filter((fault) => fault.cells.includes(cell))
    .map((fault) => ({ ...fault, title: fault.firstIn[cell.number] ?? fault.title }))
    .sort((a, b) => isReason(b) - isReason(a));
  const lines = (texts) => texts.map((text) => h("p", text));
  const results = verdicts.subarray(cell.start, cell.start + cell.size);
  const stages = timeSpent(cell.stages).map(([what, took]) => h("span", `${what} ${took}`));
  const axes = Object.entries(cell.axes).map(([axis, value]) => `${axis} ${value}`);
  const about = facts({
    Reason: cell.reason && quoted(cell.reason),
    Cases: cell.size && tally(results, { cell: cell.id }),
    ...cell.leftOut,
    "Past runs": run.nights.length && strip(statusesOf(cell)),
    Axes: axes.join(", "),
    Toolchain: cell.toolchain,
    Devices: lines(cell.devices),
    Machines: cell.machines.join(", "),
    Time: stages.length && h("div.row", stages),
    Notes: lines(cell.notes),
    Logs: cell.logs.length && h("div.row", cell.logs.map(logLink)),
    Reproduce: cell.command && command(cell.command),
  });
  return [
    h("h2", cell.id, " ", tag(cell.status)),
    h("article.card", about),
    findingsOf(cell),
    faults.length && [h("h2", "Failures in this cell"), await faultCards(faults, cell)],
  ];
}
