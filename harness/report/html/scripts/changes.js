// Draws the changes since earlier runs.

const CHANGE_LISTS = {
  new_failures: ["new failure(s)", "red.loud"],
  fixed: ["fixed", "green"],
  still_failing: ["still failing", "red"],
  unresolved: ["not shown to be fixed", "amber"],
  newly_flaky: ["newly flaky", "amber"],
  vanished: ["vanished", "amber"],
  new_warnings: ["new warning(s)", "amber"],
  new_spills: ["kernel(s) that began to spill", "amber"],
  slower_builds: ["slower build(s)", "amber"],
  slower_cases: ["slower case(s)", "amber"],
  toolchains: ["toolchain change(s)", "blue"],
};

const changedLists = () => Object.keys(CHANGE_LISTS).filter((name) => run.changes.counts[name]);
function changeCount(name) {
  const count = run.changes.counts[name] ?? 0;
  return `${number(count)} ${CHANGE_LISTS[name][0].replace("(s)", count === 1 ? "" : "s")}`;
}

const baseline = () => `the run of ${runName(run.changes.since, run.changes.commit)}`;

/** Sum up the changes in one line, for the first view. */
function news() {
  if (!hasBaseline) return null;
  const tags = changedLists().map((list) => {
    const href = hashOf({ view: "changes", list });
    return h(`a.tag.${CHANGE_LISTS[list][1]}`, { href }, changeCount(list));
  });
  const lead = h("span.dim", { title: baseline() }, "Since the last run:");
  return h("p.tags.news", lead, tags.length ? tags : "no change in what was run");
}

async function changesView({ list }) {
  if (!hasBaseline) return h("p", "There is no earlier run to compare with.");
  const rows = await json("changes");
  const names = changedLists().filter((name) => !list || name === list);
  const unseen = run.changes.firstSeen.map((id) => cellsById.get(id) ?? { id });
  return [
    h(
      "p.row",
      `Since ${baseline()}.`,
      list && link({ view: "changes" }, "All changes"),
    ),
    names.length ? names.map((name) => changeList(name, rows[name])) : noChanges(list),
    unseen.length && [h("h2", "Cells with no earlier result"), cellLinks(unseen)],
  ];
}

/** Say that there are no changes. If only one list was asked for, mention the other lists. */
function noChanges(list) {
  if (!list) return h("h2", "No change in what was run");
  const isList = Object.hasOwn(CHANGE_LISTS, list);
  const title = isList ? changeCount(list) : `There is no list called ${list}`;
  return [h("h2", title), changedLists().length && news()];
}

function changeList(name, rows) {
  const word = (text) =>
    Object.hasOwn(run.marks, text) ? tag(text) : h("span.time", text ?? "no result");
  function row([ids, binary, each, before, after, message]) {
    const cells = ids.map((id) => cellsById.get(id) ?? { id });
    const what = binary
      ? [caseLink(binary, each), h("p.dim", message)]
      : shortPaths(message) || "the cell";
    return [
      what,
      (before || after) && h("span.time", word(before), " → ", word(after)),
      cellLinks(cells, 4),
    ];
  }
  const total = run.changes.counts[name];
  return [
    h("h2", changeCount(name)),
    total > rows.length &&
      h("p.dim", `These are the first ${number(rows.length)}. harness show --json lists all.`),
    table(["What", "Change", "Cells"], rows, row, 20),
  ];
}
