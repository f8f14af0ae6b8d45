// Says above a table that is wider than the page that it has more columns.
"use strict";

for (const table of document.querySelectorAll(".table")) {
  const sign = element("p", "note more", ["More columns: scroll sideways →"]);
  table.before(sign);
  new ResizeObserver(() => (sign.hidden = table.scrollWidth <= table.clientWidth + 1)).observe(table);
}
