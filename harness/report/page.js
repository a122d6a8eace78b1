// Sorting, hiding and comparing rows. The page is whole without this, and every figure here was computed by census.
"use strict";

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

// A cell sorts by its exact value, or else by the number or the text that it shows. An empty one has no key.
function keyOf(cell) {
  const text = (cell.querySelector("span") ?? cell).textContent.trim();
  if (cell.dataset.order) return Number(cell.dataset.order);
  if (!cell.classList.contains("number")) return text === "-" ? null : text;
  const number = parseFloat(text.replaceAll(",", ""));
  return Number.isNaN(number) ? null : number;
}

function compareKeys(a, b, direction) {
  if (a === null || b === null) return (a === null) - (b === null);
  return direction * (typeof a === "number" ? a - b : a.localeCompare(b, "en", {numeric: true}));
}

// enableSorting keeps all the grids of one table in the same order.
function enableSorting(board) {
  const tables = [...board.querySelectorAll("table")];
  const headers = [...board.querySelectorAll("thead th")].filter((header, i) => i === 0 || header.cellIndex > 0);
  const menu = board.querySelector("select");
  let direction = 1;

  function sort() {
    const header = headers[menu.selectedIndex - 1];
    const keys = new Map();
    for (const row of (header?.closest("table") ?? tables[0]).tBodies[0].rows) {
      keys.set(row.dataset.row, header ? keyOf(row.cells[header.cellIndex]) : Number(row.dataset.row));
    }
    const order = (a, b) => compareKeys(keys.get(a), keys.get(b), direction) || a - b;
    for (const {tBodies: [body]} of tables) {
      body.append(...[...body.rows].sort((a, b) => order(a.dataset.row, b.dataset.row)));
    }
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header?.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  }

  menu.append(element("option", "rank"), ...headers.map((header) => element("option", header.textContent)));
  menu.onchange = () => {
    direction = 1;
    sort();
  };
  board.querySelector("[data-do=reverse]").onclick = () => {
    direction = -direction;
    sort();
  };
  headers.forEach((header, i) => {
    const button = element("button", header.textContent);
    button.onclick = () => {
      direction = menu.selectedIndex === i + 1 ? -direction : 1;
      menu.selectedIndex = i + 1;
      sort();
    };
    header.replaceChildren(button);
  });
}

function describePair(pair) {
  if (!pair) return [element("strong", "To compare two of this many rows, use census compare --against NAME.")];
  const facts = document.createElement("dl");
  for (const fact of pair.facts ?? []) facts.append(element("dt", fact.Name), element("dd", fact.Value));
  if (!pair.facts) return [element("strong", pair.title)];
  return [element("strong", pair.title), facts, element("small", "The first minus the second, with 95% intervals.")];
}

// enableSelection hides a row everywhere in its section: in the grids, the chart and the panels.
function enableSelection(board) {
  const pairs = JSON.parse(board.querySelector("script").textContent);
  const bar = board.querySelector(".selection");
  const button = (action) => bar.querySelector(`[data-do=${action}]`);
  const hidden = new Set();
  const boxes = [...board.querySelector("tbody").rows].map((row) => {
    const box = Object.assign(document.createElement("input"), {type: "checkbox", value: row.dataset.row});
    const label = document.createElement("label");
    label.append(box, element("span", ""));
    label.lastChild.append(...row.cells[0].childNodes);
    row.cells[0].append(label);
    box.onchange = update;
    return box;
  });

  function update() {
    const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
    for (const part of board.closest("section").querySelectorAll("[data-row]")) {
      part.classList.toggle("hidden", hidden.has(part.dataset.row));
      part.classList.toggle("ticked", ticked.includes(part.dataset.row));
    }
    const pair = ticked.length === 2 ? describePair(pairs[ticked[1] - 1]?.[ticked[0] - 1]) : [];
    bar.querySelector(".pair").replaceChildren(...pair);
    for (const action of ["hide", "keep", "untick"]) button(action).hidden = ticked.length === 0;
    button("show").hidden = hidden.size === 0;
    button("show").textContent = `Show ${hidden.size} hidden`;
    bar.hidden = ticked.length + hidden.size === 0;
  }

  function hideWhere(test) {
    for (const box of boxes) {
      if (test(box)) hidden.add(box.value);
      box.checked = false;
    }
    update();
  }

  button("hide").onclick = () => hideWhere((box) => box.checked);
  button("keep").onclick = () => hideWhere((box) => !box.checked);
  button("untick").onclick = () => hideWhere(() => false);
  button("show").onclick = () => {
    hidden.clear();
    update();
  };
}

for (const board of document.querySelectorAll(".board")) {
  for (const row of board.querySelectorAll("tbody tr")) row.dataset.row = row.sectionRowIndex + 1;
  enableSorting(board);
  enableSelection(board);
  board.querySelector(".tools").hidden = false;
}
