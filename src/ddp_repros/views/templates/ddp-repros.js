// {{ stamp }}
// Text from the record enters a page only through textContent.
"use strict";

const form = document.getElementById("filters");
const groups = [...document.querySelectorAll("tbody[data-kind]")];
const compared = JSON.parse(document.getElementById("compared")?.textContent ?? "null");
const CHANGES = ["differs", "same", "not compared"];

function element(tag, text, properties) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function filter(chosen) {
  const words = chosen.text.toLowerCase().split(/\s+/);
  for (const group of groups) {
    const lanes = [...group.querySelectorAll("[data-device]")];
    for (const lane of lanes) lane.hidden = !["", lane.dataset.device].includes(chosen.device);
    group.hidden =
      lanes.every((lane) => lane.hidden) ||
      ["kind", "library", "category"].some((facet) => !["", group.dataset[facet]].includes(chosen[facet])) ||
      !words.every((word) => group.dataset.text.includes(word));
  }
  const repros = (some) => new Set(some.map((group) => group.dataset.repro ?? group.id)).size;
  form.elements.shown.value = `${repros(groups.filter((group) => !group.hidden))} of ${repros(groups)} repros`;
}

function change(left, right) {
  if (!left?.verdicts || !right?.verdicts) return "not compared";
  const shared = Object.keys(left.verdicts).filter((fix) => Object.hasOwn(right.verdicts, fix));
  return shared.some((fix) => left.verdicts[fix] !== right.verdicts[fix]) ? "differs" : "same";
}

function show(place, cell) {
  if (!cell) return place.replaceChildren(element("span", "not run", { className: "mark unrun" }));
  const link = element("a", cell.words, { className: `mark ${cell.style}`, href: cell.link });
  place.replaceChildren(link, ...cell.remarks.map((remark) => element("small", remark)));
}

function compare(chosen) {
  const table = document.getElementById("comparison");
  const sorted = new Map(CHANGES.map((name) => [name, []]));
  groups.forEach((group, index) => {
    const lane = compared.lanes[index];
    const verdict = change(lane[chosen.left], lane[chosen.right]);
    for (const side of ["left", "right"]) show(group.querySelector(`.${side}`), lane[chosen[side]]);
    group.querySelector(".change").textContent = verdict;
    group.classList.toggle("differs", verdict === "differs");
    sorted.get(verdict).push(group);
  });
  table.append(...[...sorted.values()].flat());
  for (const side of ["left", "right"]) table.tHead.querySelector(`.${side}`).textContent = chosen[side];

  const tally = [...sorted].map(([name, some]) => `${name}: ${some.filter((group) => !group.hidden).length}`);
  document.getElementById("tally").textContent = `Rows marked ${tally.join("; ")}.`;
  const [left, right] = [compared.pins[chosen.left], compared.pins[chosen.right]];
  const moved = Object.keys({ ...left, ...right })
    .filter((name) => left[name] !== right[name])
    .map((name) => `${name} ${left[name] ?? "unpinned"} \u2192 ${right[name] ?? "unpinned"}`);
  document.getElementById("pins").textContent = `Pins that differ: ${moved.join(", ") || "none"}.`;
}

function update() {
  const chosen = Object.fromEntries(new FormData(form));
  filter(chosen);
  if (compared) compare(chosen);
  return chosen;
}

// The address holds the filters and the two stacks, or names the evidence to open.
function follow() {
  const evidence = document.querySelector("details:target");
  evidence?.setAttribute("open", "");
  evidence?.scrollIntoView();
  if (!form) return;
  form.reset();
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    const field = form.elements.namedItem(name);
    if (field && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
  }
  update();
}

form?.addEventListener("submit", (event) => event.preventDefault());
form?.addEventListener("input", () => {
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(update()).filter(([, value]) => value))}`);
});
addEventListener("hashchange", follow);
addEventListener("pageshow", follow);
