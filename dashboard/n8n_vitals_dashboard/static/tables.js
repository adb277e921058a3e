// A table that is wider than a phone shows each row as a card, since nobody sees that it could be scrolled.

const narrow = matchMedia("screen and (max-width: 760px)");
const PADDING_PIXELS = 8;

function labelCells(table) {
  const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent.trim());
  for (const row of table.querySelectorAll("tbody tr, tfoot tr")) {
    let column = 0;
    for (const cell of row.cells) {
      if (column && cell.colSpan === 1 && headings[column]) cell.dataset.heading = headings[column];
      column += cell.colSpan;
    }
  }
}

export function fitTables() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    const frame = table.parentElement;
    table.classList.remove("as-cards");
    if (narrow.matches && frame.scrollWidth > frame.clientWidth + PADDING_PIXELS) {
      labelCells(table);
      table.classList.add("as-cards");
    }
  }
}
