// The flame graph. Zooming lays it out anew, with the chosen box and its ancestors at full width.
function flameGraph(flames) {
  const [LETTER_PX, NARROWEST_PX, ROW_PX] = [6.7, 1, 22];
  const chart = byId("flame");
  const hue = (label) => [...label].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 7);
  const colourOf = (label) =>
    /::|Backward/.test(label) ? `hsl(${18 + (hue(label) % 30)},92%,76%)` : `hsl(${205 + (hue(label) % 25)},80%,83%)`;

  const cut = (name, share) => {
    const room = Math.floor((share * chart.clientWidth - 8) / LETTER_PX);
    const label = name.length > room ? name.replace(/^aten::|^nn.Module: /, "") : name;
    return room < 3 ? "" : label.length > room ? `${label.slice(0, room - 1)}…` : label;
  };

  const layOut = ({ parents, labels, ns }, chosen) => {
    const boxes = new Map();
    const add = (at, top, left, share, colour) => {
      const tip = `${labels[at]}: ${scaled(ns[at], TIME_UNITS)}, ${((100 * ns[at]) / ns[0]).toFixed(1)}%`;
      boxes.set(at, { at, top, bottom: top + 1, left, right: left + share, free: left, colour, tip, text: cut(labels[at], share) });
    };
    const ancestors = [];
    for (let at = chosen; at >= 0; at = parents[at]) ancestors.unshift(at);
    ancestors.forEach((at, depth) => add(at, depth, 0, 1, at && at === chosen ? colourOf(labels[at]) : "#e4e7ec"));
    // Parents come before their children, and larger children first.
    parents.forEach((parent, at) => {
      const [above, share] = [boxes.get(parent), ns[at] / ns[chosen]];
      if (!above || above.top < ancestors.length - 1 || share * chart.clientWidth < NARROWEST_PX) return;
      add(at, above.bottom, above.free, share, colourOf(labels[at]));
      above.free += share;
    });
    return [...boxes.values()];
  };

  let flame, boxes;
  const source = new Bokeh.ColumnDataSource();
  const plot = blankPlot({ x_range: [0, 1], y_range: [1, 0], x_axis_location: null, y_axis_location: null, min_border: 0 });
  const zoomTo = (chosen) => {
    boxes = layOut(flame, chosen);
    source.data = columnsOf(boxes);
    const rows = largest(boxes.map(({ bottom }) => bottom));
    plot.y_range.start = rows;
    plot.height = rows * ROW_PX;
    chart.ariaLabel = flame.labels[chosen];
  };
  makeTabs(byId("flame-tabs"), Object.keys(flames), (at) => ((flame = Object.values(flames)[at]), zoomTo(0)));
  byId("flame-tabs").hidden = Object.keys(flames).length < 2;

  const [left, right, top, bottom] = ["left", "right", "top", "bottom"].map((field) => ({ field }));
  plot.grid.visible = false;
  withTips(plot, plot.quad({ left, right, top, bottom, fill_color: { field: "colour" }, line_color: "#fff", source }));
  const font = { text_font: "monospace", text_font_size: "11px", text_color: "#1d2433", text_baseline: "middle" };
  plot.text({ x: left, y: top, x_offset: 4, y_offset: ROW_PX / 2, text: { field: "text" }, ...font, source });
  chart.onclick = ({ clientX, clientY }) => {
    const frame = chart.getBoundingClientRect();
    const [x, row] = [(clientX - frame.left) / frame.width, Math.floor((clientY - frame.top) / ROW_PX)];
    const hit = boxes.find((box) => box.top === row && box.left <= x && x < box.right);
    if (hit) zoomTo(hit.at);
  };
  return Bokeh.Plotting.show(plot, chart);
}
