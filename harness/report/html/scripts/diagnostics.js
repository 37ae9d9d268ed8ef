// Draws the compilers' errors and warnings, by file and line.

async function diagnosticsView(state) {
  const all = await json("diagnostics");
  if (!all.length) return h("h2", "No errors or warnings were recorded");
  const cell = cellsById.get(state.cell);
  const flagsOf = (place) => place.wordings.map((wording) => wording.flag).filter(Boolean);
  const places = all.filter(
    (place) =>
      (!cell || place.cells.includes(cell.number)) &&
      (!state.flag || flagsOf(place).includes(state.flag)),
  );
  const cut =
    run.diagnostics > all.length && "The page has no room for the rest. See the build logs.";
  return [
    h(
      "div.row.filters",
      h("h2", `${number(places.length)} of ${counted(run.diagnostics, "place")}`),
      choice(
        "Flag",
        "flag",
        state,
        [...new Set(all.flatMap(flagsOf))].sort().map((flag) => [flag]),
      ),
      choice(
        "Cell",
        "cell",
        state,
        run.cells.map(({ id }) => [id]),
      ),
      h("span.dim", cut),
    ),
    places.length
      ? paged("div", places, (place, rank) => diagnosticCard(place, rank, cell), 50)
      : h("p", "No error or warning matches the filters."),
  ];
}

/**
 * Make the card for one source line. With `within`, its heading is that cell's first error there.
 */
function diagnosticCard(place, rank, within) {
  const own = place.wordings.find((each) => each.firstIn.includes(within?.number));
  const first = own ?? place.wordings[0];
  const summary = [
    h(`span.tag.${place.severity === "error" ? "red" : "amber"}`, place.severity),
    place.isNew && newTag(),
    h("h3", first.message),
    h(
      "span.row",
      place.file && h("code", placeOf(place)),
      first.flag && h("span", first.flag),
      h("span", `in ${counted(place.cells.length, "cell")}`),
    ),
  ];
  const body = () => [
    cellLinks(place.cells.map((each) => run.cells[each])),
    place.wordings.map(({ cell, text, message }) => [
      h("p.dim", `As printed in ${run.cells[cell].id}:`),
      quoted(text || message),
    ]),
  ];
  return card(summary, body, rank === 0);
}
