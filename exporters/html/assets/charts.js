// Draws the charts with BokehJS. A section with nothing to show is removed.
{
  const COLOURS = ["#3457d5", "#12a594", "#f59e0b", "#8e4ec6", "#0ea5e9", "#84a312", "#d6409f", "#a16207", "#0f766e", "#1e3a8a", "#fb923c"];
  const GREY = "#98a2b3";
  const field = (name) => ({ field: name });

  const axes = (xUnit, yUnit, options = {}) => {
    const plot = blankPlot({ height: 220, ...options });
    const style = { major_label_text_color: "#667085", axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null };
    for (const [axis, unit] of [[plot.xaxis, xUnit], [plot.yaxis, yUnit]]) {
      Object.assign(axis, style);
      if (unit !== null) axis.formatter = new Bokeh.PrintfTickFormatter({ format: `%s ${unit}` });
    }
    plot.grid.grid_line_color = "#eef0f3";
    return plot;
  };

  const legend = (id, names, colours) => {
    const entries = names.map((name, at) => element("span", name, { style: `--colour: ${colours[at]}` }));
    byId(id).append(element("p", "", { className: "legend" }));
    byId(id).lastChild.append(...entries);
  };

  const stackedBars = (id, bars) => {
    const names = Object.keys(bars);
    const totals = names.map((name) => Object.values(bars[name]).reduce((a, b) => a + b, 0));
    const [size, unit] = unitFor(largest(totals), TIME_UNITS);
    const parts = [...new Set(names.flatMap((name) => Object.keys(bars[name]).filter((part) => bars[name][part])))];
    const [idle, busy] = [true, false].map((wanted) => parts.filter((part) => part.startsWith("idle") === wanted));
    const colours = parts.map((part) =>
      idle.includes(part) ? `hsl(0,${idle.indexOf(part) % 2 ? 20 : 70}%,${88 - 6 * idle.indexOf(part)}%)` : part === "outside ops" ? GREY : COLOURS[busy.indexOf(part) % COLOURS.length],
    );
    const boxes = names.flatMap((name, row) => {
      let left = 0;
      return parts.map((part, at) => {
        const ns = bars[name][part] ?? 0;
        const tip = `${part}: ${scaled(ns, TIME_UNITS)}, ${Math.round((100 * ns) / totals[row])}%`;
        return { y: name, left, right: (left += ns / size), colour: colours[at], tip };
      });
    });
    const plot = axes(unit, null, { x_range: [0, largest(totals) / size], y_range: [...names].reverse(), height: Math.max(190, 18 * names.length) });
    plot.ygrid.visible = false;
    const shape = { y: field("y"), left: field("left"), right: field("right"), height: names.length > 1 ? 0.7 : 0.4 };
    withTips(plot, plot.hbar({ ...shape, fill_color: field("colour"), line_color: null, source: sourceOf(boxes) }));
    legend(id, parts, colours);
    return Bokeh.Plotting.show(plot, byId(id));
  };

  const steps = ({ index, ns, phase, median_ns, thinned }) => {
    const [size, unit] = unitFor(median_ns, TIME_UNITS);
    byId("steps-note").textContent = `the line is the median${thinned ? "; each point is the slowest of a stretch" : ""}`;
    const points = index.map((step, at) => ({
      x: step,
      y: ns[at] / size,
      colour: COLOURS[phase[at] === "steady" ? 0 : 2],
      tip: `step ${step}: ${scaled(ns[at], TIME_UNITS)}, ${phase[at]}`,
    }));
    const isWide = largest(ns) > 20 * median_ns;
    const plot = axes("", unit, isWide ? { y_axis_type: "log" } : { y_range: [0, (1.1 * largest(ns)) / size] });
    plot.line({ x: [index[0], index.at(-1)], y: [median_ns / size, median_ns / size], line_color: GREY });
    const shape = { x: field("x"), y: field("y"), size: ns.length > 200 ? 3 : 7 };
    withTips(plot, plot.scatter({ ...shape, fill_color: field("colour"), line_color: null, source: sourceOf(points) }));
    return Bokeh.Plotting.show(plot, byId("steps"));
  };

  const memory = (all) => {
    const series = all.some(({ stacked }) => stacked) ? all.filter(({ stacked }) => stacked) : all;
    const [size, unit] = unitFor(largest(series.flatMap(({ bytes }) => bytes)), SIZE_UNITS);
    const plot = axes("s", unit, { height: 200, y_range: new Bokeh.DataRange1d({ start: 0 }) });
    let below = [];
    series.forEach(({ s, bytes, stacked }, at) => {
      const [y1, colour] = [s.map((_, point) => below[point] ?? 0), COLOURS[at % COLOURS.length]];
      const y2 = bytes.map((value, point) => y1[point] + value / size);
      plot.varea({ x: s, y1, y2, fill_color: colour, fill_alpha: stacked ? 0.75 : 0.12 });
      plot.line({ x: s, y: y2, line_color: colour });
      below = stacked ? y2 : [];
    });
    legend("memory", series.map(({ name }) => name), COLOURS);
    return Bokeh.Plotting.show(plot, byId("memory"));
  };

  const ranks = (rows) => {
    const bar = ({ median_ns, exposed_per_step_ns: collectives, data_per_step_ns: loading }) => ({
      "own work": Math.max((median_ns ?? 0) - (collectives ?? 0) - (loading ?? 0), 0),
      "in collectives": collectives ?? 0,
      "waiting for data": loading ?? 0,
    });
    const name = ({ rank, straggler }) => `rank ${rank}${straggler ? " (straggler)" : ""}`;
    return stackedBars("ranks", Object.fromEntries(rows.map((row) => [name(row), bar(row)])));
  };

  const sections = [
    ["steps", data.steps, steps],
    ["breakdown", Object.keys(data.breakdown).length && data.breakdown, (bars) => stackedBars("breakdown", bars)],
    ["flame", Object.keys(data.flames).length && data.flames, flameGraph],
    ["memory", data.memory.length && data.memory, memory],
    ["ranks", data.ranks.length && data.ranks, ranks],
  ];
  for (const [id, figures] of sections) if (!figures) byId(id).closest("section").remove();
  Promise.all(sections.map(([, figures, show]) => figures && show(figures))).then(() => {
    document.body.dataset.readyMs = Math.round(performance.now());
  });
}
