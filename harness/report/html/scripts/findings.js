// Completes the findings of triage. findings.html draws them, because triage adds them to a page
// that is already written.

const findings = document.getElementById("findings");

/** Add a Copy button to each finding's command. */
function equipFindings(parent) {
  for (const shown of parent.querySelectorAll("dd.reproduce")) {
    shown.replaceChildren(h("div", command(shown.querySelector("pre").textContent)));
  }
}

/** Return copies of the cards of the findings that name a cell. */
function findingsOf(cell) {
  const cards = [...(findings?.querySelectorAll("details.card") ?? [])]
    .filter((each) => each.querySelector(`a[data-cell="${cell.number}"]`))
    .map((each, place) => Object.assign(each.cloneNode(true), { open: place === 0 }));
  cards.forEach(equipFindings);
  return cards.length && [h("h2", "Triage findings for this cell"), cards];
}

if (findings) equipFindings(findings);
