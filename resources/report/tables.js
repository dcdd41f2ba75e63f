// Table search, and the export of tables and figures. sortable.min.js sorts; its headings become buttons for keyboard use.
const createElement = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

// Lowercase words and numbers. IDs lose "sub-" and their leading zeros, so that any spelling matches.
const splitWords = (text) =>
  (text.toLowerCase().replaceAll("−", "-").replace(/\bsub-/g, "").match(/(?<![\p{L}\d])-\d[\d.,]*|\d[\d.,]*|\p{L}+/gu) ?? [])
    .map((word) => word.replace(/[.,]+$/, "").replaceAll(",", "").replace(/^0+(?=\d+$)/, ""));

// Returns the indices of the items that match `query` best. An item is a list of texts, such as a row's cells.
// So "cuneus" finds the precuneus only if there is no cuneus.
function findBestMatches(items, query) {
  const terms = splitWords(query);
  const phrase = ` ${terms.join(" ")} `;
  const hasTerms = (words, test) => terms.every((term) => words.some((word) => test(word, term)));
  const tiers = [
    (cells) => cells.some((words) => ` ${words.join(" ")} `.includes(phrase)),
    (cells) => cells.some((words) => hasTerms(words, Object.is)),
    (cells) => hasTerms(cells.flat(), Object.is),
    (cells) => hasTerms(cells.flat(), (word, term) => word.startsWith(term)),
    (cells) => hasTerms(cells.flat(), (word, term) => word.includes(term)),
  ];
  const [indices, words] = [[...items.keys()], items.map((texts) => texts.map(splitWords))];
  if (!terms.length) return indices;
  return tiers.values().map((isMatch) => indices.filter((index) => isMatch(words[index]))).find((matches) => matches.length) ?? [];
}

const inflate = (base64) =>
  new Response(new Blob([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]).stream().pipeThrough(new DecompressionStream("deflate")));

for (const link of document.querySelectorAll("[data-svg]")) {
  inflate(link.dataset.svg).blob().then((blob) => {
    Object.assign(link, { href: URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" })), hidden: false });
  });
}

(() => {
  const MIN_SEARCHABLE_ROWS = 8;
  const getVisibleRows = (table) => [...table.rows].filter((row) => !row.hidden);

  // A spreadsheet would evaluate a cell that starts with =, +, @ or -. An apostrophe keeps it text.
  function formatCsvField(cell) {
    const text = cell.textContent.trim();
    if (cell.matches("td.n") && /^−?[\d,.]+$/.test(text)) return text.replace("−", "-").replaceAll(",", "");
    return `"${text.replace(/^(?=[=+@-])/, "'").replaceAll('"', '""')}"`;
  }

  function downloadCsv(table, caption, name) {
    const lines = getVisibleRows(table).map((row) => [...row.cells].map(formatCsvField).join(","));
    lines.push("", formatCsvField(caption));
    const file = new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }); // Excel needs the byte order mark
    createElement("a", { href: URL.createObjectURL(file), download: `${name}.csv` }).click();
  }

  function filterRows(table, query, rowCount) {
    const rows = [...table.tBodies[0].rows];
    const readCell = (cell) => [...cell.childNodes].filter((node) => node.className !== "aside").map((node) => node.textContent).join("");
    const matches = new Set(findBestMatches(rows.map((row) => [...row.cells].map(readCell)), query));
    rows.forEach((row, index) => (row.hidden = !matches.has(index)));
    rowCount.value = query ? `${matches.size} of ${rows.length} rows match “${query}”` : `${rows.length} rows`;
  }

  for (const container of document.querySelectorAll(".table")) {
    const table = container.querySelector("table");
    const title = container.querySelector(".scroll").ariaLabel;
    for (const heading of container.querySelectorAll(".sortable th")) {
      heading.append(createElement("button", { type: "button" }, ...heading.childNodes));
    }
    const saveProperties = { type: "button", ariaLabel: `Save as CSV: ${title}`, onclick: () => downloadCsv(table, container.querySelector(".caption"), container.dataset.name) };
    const rowCount = createElement("output");
    const controls = createElement("div", { className: "controls" }, rowCount, createElement("button", saveProperties, "Save as CSV"));
    if (table.rows.length > MIN_SEARCHABLE_ROWS) {
      const input = createElement("input", { type: "search", placeholder: "Search", ariaLabel: `Search: ${title}`, autocomplete: "off" });
      input.oninput = () => filterRows(table, input.value, rowCount);
      controls.prepend(input);
      rowCount.value = `${table.rows.length - 1} rows`;
    }
    container.querySelector(".caption").after(controls);
  }
})();
