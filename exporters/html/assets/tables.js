// Sortable, searchable tables. Only the rows in view are in the document.
{
  const PAGE = 25;
  let table, sorted, isAscending, limit;

  const cellText = (column, value) => {
    if (typeof value !== "number") return value === null ? "" : String(value);
    if (column.endsWith("_ns")) return scaled(value, TIME_UNITS);
    if (column.includes("bytes")) return scaled(value, SIZE_UNITS);
    return ["pid", "tid"].includes(column) ? String(value) : value.toLocaleString("en", { maximumFractionDigits: 2 });
  };
  const isText = (at) => table.rows.some((row) => typeof row[at] === "string");

  const matchingRows = () => {
    const wanted = byId("search").value.toLowerCase();
    const rows = table.rows.filter((row) => row.some((cell) => String(cell ?? "").toLowerCase().includes(wanted)));
    if (sorted === null) return rows;
    const order = (a, b) => (isText(sorted) ? (a ?? "").localeCompare(b ?? "") : (a ?? -1) - (b ?? -1));
    return rows.sort((a, b) => order(a[sorted], b[sorted]) * (isAscending ? 1 : -1));
  };

  const heading = (at) => {
    const cell = element("th", table.columns[at].replace(/_ns$/, "").replaceAll("_", " "));
    cell.className = isText(at) ? "text" : "";
    if (at === sorted) cell.ariaSort = isAscending ? "ascending" : "descending";
    cell.onclick = () => {
      isAscending = at === sorted ? !isAscending : isText(at);
      sorted = at;
      draw();
    };
    return cell;
  };

  const draw = () => {
    const shown = [...table.columns.keys()].filter((at) => table.rows.some((row) => row[at] !== null));
    const rows = matchingRows();
    const line = (cells) => {
      const row = element("tr", "");
      row.append(...cells);
      return row;
    };
    const cell = (value, at) =>
      element("td", cellText(table.columns[at], value), isText(at) ? { className: "text", title: value ?? "" } : {});
    document.querySelector("thead").replaceChildren(line(shown.map(heading)));
    document.querySelector("tbody").replaceChildren(
      ...rows.slice(0, limit).map((row) => line(shown.map((at) => cell(row[at], at)))),
    );
    const cut = table.count > table.rows.length ? `, from the largest ${table.rows.length} of ${table.count}` : "";
    byId("row-count").textContent = `${Math.min(limit, rows.length)} of ${rows.length} rows${cut}`;
    byId("more").hidden = limit >= rows.length;
  };

  if (data.tables.length) {
    byId("search").oninput = draw;
    byId("more").onclick = () => ((limit *= 4), draw());
    makeTabs(byId("table-tabs"), data.tables.map(({ title }) => title), (chosen) => {
      [table, sorted, limit] = [data.tables[chosen], null, PAGE];
      draw();
    });
  } else {
    byId("tables").remove();
  }
}
