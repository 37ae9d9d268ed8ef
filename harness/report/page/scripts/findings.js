// The findings of triage. findings.html draws them, since triage adds them to a finished page.

const findings = document.getElementById("findings");

/** Gives each finding's command its button. */
function equipFindings(parent) {
  for (const shown of parent.querySelectorAll("dd.reproduce")) {
    shown.replaceChildren(h("div", command(shown.querySelector("pre").textContent)));
  }
}

/** Copies of the cards of the findings that name the cell. */
function findingsOf(cell) {
  const cards = [...(findings?.querySelectorAll("details.card") ?? [])]
    .filter((each) => each.querySelector(`a[data-cell="${cell.number}"]`))
    .map((each, place) => Object.assign(each.cloneNode(true), { open: place === 0 }));
  cards.forEach(equipFindings);
  return cards.length && [h("h2", "Its findings of triage"), cards];
}

if (findings) equipFindings(findings);
