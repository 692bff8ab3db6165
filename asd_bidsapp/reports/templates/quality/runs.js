"use strict";
// The table of runs: sorting, filtering, and the exclusion list. Users' text is only set as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const views = data.views.map((rows) => rows.map(asRun));
const headings = [...document.querySelectorAll("#table th")];
const collator = new Intl.Collator("en", { numeric: true });
// From a run's name to the reason for excluding it. A new list continues the one that was given.
const ticked = new Map();
// Ticks are stored for this page and that list, so a page made with another list starts from it.
const storageKey = JSON.stringify([location.pathname, data.entries]);
const sorting = { heading: headings[0], descending: false };
const filters = {
  all: () => true,
  outliers: (run) => run.outliers.length > 0 && run.reason === null,
  leftOut: (run) => run.reason !== null,
  ticked: (run) => ticked.has(run.run),
};

function asRun(row) {
  const run = Object.fromEntries(data.columns.map((name, index) => [name, row[index]]));
  return { ...run, outliers: run.outlier_in?.split(", ") ?? [] };
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function restoreTicks() {
  let stored = null;
  try {
    stored = JSON.parse(sessionStorage.getItem(storageKey));
  } catch {} // the browser may deny storage
  ticked.clear();
  for (const [run, reason] of stored ?? Object.entries(data.excluded)) ticked.set(run, reason);
}

function storeTicks() {
  try {
    sessionStorage.setItem(storageKey, JSON.stringify([...ticked]));
  } catch {}
}

function shownRuns() {
  const query = byId("find").value.toLowerCase().trim().replace(/\s+/g, " ");
  const site = byId("site").value;
  const runs = views[byId("view").selectedIndex];
  // A query that is a site's whole name selects that site: "Site 1" is not "Site 10".
  const isSiteName = runs.some((run) => run.site?.toLowerCase() === query);
  const isFound = (run) => {
    if (site && run.site !== site) return false;
    if (isSiteName) return run.site?.toLowerCase() === query;
    const text = [run.run, run.site, run.diagnosis, run.reason].join(" ").toLowerCase();
    return query.split(" ").every((word) => text.includes(word));
  };
  return runs.filter(filters[byId("show").value]).filter(isFound).sort(compare);
}

function compare(firstRun, secondRun) {
  const [first, second] = [firstRun, secondRun].map((run) => run[sorting.heading.dataset.name]);
  if (first === null || second === null) return (first === null) - (second === null); // unknown last
  const order = typeof first === "number" ? first - second : collator.compare(first, second);
  return sorting.descending ? -order : order;
}

function drawTable() {
  const runs = shownRuns();
  const body = element("tbody");
  for (const run of runs) body.append(drawRow(run));
  byId("table").tBodies[0].replaceWith(body);
  for (const heading of headings) heading.removeAttribute("aria-sort");
  sorting.heading.setAttribute("aria-sort", sorting.descending ? "descending" : "ascending");
  byId("count").textContent = `Runs shown: ${runs.length.toLocaleString("en")}`;
}

function drawRow(run) {
  const row = element("tr", { className: run.reason === null ? "" : "left-out" });
  row.append(nameCell(run), ...headings.slice(1).map((heading) => valueCell(run, heading.dataset)));
  return row;
}

function nameCell(run) {
  const cell = element("td");
  const link = data.links[run.participant_id];
  const name = link ? element("a", { href: link, target: "_blank", textContent: run.run }) : run.run;
  const box = element("input", { type: "checkbox", checked: ticked.has(run.run) });
  box.autocomplete = "off"; // or Back restores its state by position, which sorting changes
  box.ariaLabel = `Exclude ${run.run}`;
  box.onchange = () => {
    tick(run, box.checked);
    cell.querySelector("[type=text]")?.remove();
    if (box.checked) cell.append(reasonField(run));
    drawList();
  };
  cell.append(box, name);
  if (box.checked) cell.append(reasonField(run));
  return cell;
}

function reasonField(run) {
  const field = element("input", { type: "text", value: ticked.get(run.run) });
  field.autocomplete = "off";
  field.ariaLabel = `Reason for excluding ${run.run}`;
  field.oninput = () => {
    ticked.set(run.run, field.value);
    drawList();
  };
  return field;
}

function valueCell(run, { name, decimals }) {
  const value = run[name];
  if (decimals === undefined) {
    return element("td", { textContent: value ?? (name === "reason" ? "" : "unknown") });
  }
  const textContent = value?.toFixed(decimals) ?? "unknown";
  if (!run.outliers.includes(name)) return element("td", { className: "number", textContent });
  return element("td", { className: "number outlier", title: "An outlier", textContent });
}

function tick(run, isTicked) {
  if (!isTicked) ticked.delete(run.run);
  else if (!ticked.has(run.run)) ticked.set(run.run, usualReason(run));
}

function usualReason(run) {
  const measures = headings.filter((heading) => run.outliers.includes(heading.dataset.name));
  const titles = measures.map((heading) => heading.dataset.title);
  return titles.length ? `outlier in ${titles.join(", ")}` : "chosen on the quality page";
}

// As in the other tables: one line, and nothing that a spreadsheet would run as a formula.
function asCell(text) {
  const line = text.replace(/\s+/g, " ").trim().replace(/^[=+\-@]/, "'$&");
  return line.includes('"') ? `"${line.replaceAll('"', '""')}"` : line;
}

// An entry whose runs are untouched stays as it was: "sub-01" also covers runs that come later.
function listEntries() {
  const isUntouched = (run) => ticked.get(run) === data.excluded[run];
  const entries = data.entries.filter((entry) => entry.runs.every(isUntouched));
  const covered = new Set(entries.flatMap((entry) => entry.runs));
  const runs = [...ticked].filter(([run]) => !covered.has(run));
  return [...entries.map((entry) => [entry.name, entry.reason]), ...runs];
}

function drawList() {
  storeTicks();
  const rows = listEntries().sort(([first], [second]) => collator.compare(first, second));
  const text = [["run", "reason"], ...rows].map((row) => `${row.map(asCell).join("\t")}\n`).join("");
  byId("list").value = text;
  byId("download").href = `data:text/tab-separated-values;charset=utf-8,${encodeURIComponent(text)}`;
  byId("listed").textContent = `Entries on the list: ${rows.length.toLocaleString("en")}`;
}

function tickShown(isTicked) {
  for (const run of shownRuns()) tick(run, isTicked);
  drawTable();
  drawList();
}

function drawView() {
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = Number(part.dataset.view) !== byId("view").selectedIndex;
  }
  drawTable();
}

function drawPage() {
  restoreTicks();
  drawView();
  drawList();
}

for (const heading of headings) {
  heading.onclick = () => {
    // The first click puts the worst runs on top.
    const isSorted = sorting.heading === heading;
    sorting.descending = isSorted ? !sorting.descending : "highIsBad" in heading.dataset;
    sorting.heading = heading;
    drawTable();
    byId("table").parentElement.scrollTop = 0;
  };
}
byId("view").onchange = drawView;
byId("site").onchange = drawTable;
byId("find").oninput = drawTable;
byId("show").onchange = drawTable;
byId("tick").onclick = () => tickShown(true);
byId("untick").onclick = () => tickShown(false);
// Also after Back, once the browser has restored any form state.
window.addEventListener("pageshow", drawPage);
drawPage();
