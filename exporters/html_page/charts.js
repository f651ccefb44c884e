// Draws the charts with Plotly. A section with nothing to show is removed.
{
  const COLOURS = ["#3457d5", "#12a594", "#f59e0b", "#e5484d", "#8e4ec6", "#0ea5e9", "#84a312", "#d6409f", "#98a2b3"];
  // Plotly reads tags in its labels, and fills in fields in its templates.
  const plain = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
  const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

  const draw = (id, traces, layout) => {
    const axis = (given) => ({ gridcolor: "#eef0f3", zeroline: false, automargin: true, ...given });
    const style = {
      margin: { l: 8, r: 8, t: 8, b: 8 },
      font: { family: "system-ui, sans-serif", size: 12, color: "#475467" },
      colorway: COLOURS,
      legend: { orientation: "h", traceorder: "normal", y: 1.02, yanchor: "bottom" },
    };
    const axes = { xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis) };
    return Plotly.react(id, traces, { ...style, ...layout, ...axes }, { displayModeBar: false, responsive: true });
  };

  const stackedBars = (id, bars) => {
    const names = Object.keys(bars);
    const [size, unit] = unitFor(largest(names.flatMap((name) => Object.values(bars[name]))), TIME_UNITS);
    const parts = [...new Set(names.flatMap((name) => Object.keys(bars[name])))];
    const traces = parts.map((part) => ({
      type: "bar",
      orientation: "h",
      name: part,
      y: names,
      x: names.map((name) => (bars[name][part] ?? 0) / size),
      width: names.length > 1 ? 0.7 : 0.45,
      marker: part === "in no op" ? { color: "#98a2b3" } : {},
      hovertemplate: `${part}: %{x:.3~r} ${unit}<extra></extra>`,
    }));
    const axes = { xaxis: { ticksuffix: ` ${unit}` }, yaxis: { autorange: "reversed", ticksuffix: " " } };
    return draw(id, traces, { barmode: "stack", showlegend: true, ...axes });
  };

  const steps = ({ index, ns, phase, median_ns, thinned }) => {
    const [size, unit] = unitFor(median_ns, TIME_UNITS);
    byId("steps-note").textContent = `the line is the median${thinned ? "; each point is the slowest of a stretch" : ""}`;
    const points = {
      x: index,
      y: ns.map((value) => value / size),
      text: phase,
      mode: "markers",
      marker: { size: ns.length > 200 ? 3 : 6, color: phase.map((name) => COLOURS[name === "steady" ? 0 : 2]) },
      hovertemplate: `step %{x}: %{y:.3~r} ${unit}, %{text}<extra></extra>`,
    };
    const y = median_ns / size;
    const median = { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: "#98a2b3", width: 1 } };
    const scale = largest(ns) > 20 * median_ns ? { type: "log", dtick: 1 } : { rangemode: "tozero" };
    return draw("steps", [points], { shapes: [median], xaxis: { title: { text: "step" } }, yaxis: { ticksuffix: ` ${unit}`, ...scale } });
  };

  const flame = ({ ids, parents, labels, ns }) => {
    const hue = (label) => [...label].reduce((hash, character) => (hash * 31 + character.charCodeAt(0)) % 997, 7);
    const colour = (label) => (label.includes("::") ? `hsl(${18 + (hue(label) % 30)},92%,76%)` : `hsl(${205 + (hue(label) % 25)},80%,83%)`);
    const boxes = {
      type: "icicle",
      ids,
      parents,
      labels: labels.map(plain),
      values: ns,
      customdata: ns.map((value) => scaled(value, TIME_UNITS)),
      branchvalues: "total",
      maxdepth: 9,
      tiling: { orientation: "v" },
      pathbar: { visible: false },
      leaf: { opacity: 1 },
      marker: { colors: labels.map(colour), line: { color: "#fff", width: 1 } },
      textfont: { size: 11, color: "#1d2433" },
      textposition: "middle left",
      hovertemplate: "%{label}<br>%{customdata}, %{percentRoot:.1%}<extra></extra>",
    };
    return draw("flame", [boxes], { uniformtext: { minsize: 9, mode: "hide" }, margin: { l: 0, r: 0, t: 8, b: 0 } });
  };

  const memory = (series) => {
    const [size, unit] = unitFor(largest(series.flatMap(({ bytes }) => bytes)), SIZE_UNITS);
    const hasTensors = series.some(({ stacked }) => stacked);
    const traces = series.map(({ name, s, bytes, stacked }) => ({
      name: plain(name),
      x: s,
      y: bytes.map((value) => value / size),
      mode: "lines",
      ...(stacked ? { stackgroup: "tensors", line: { width: 0.5 } } : { visible: hasTensors ? "legendonly" : true }),
    }));
    const axes = { xaxis: { ticksuffix: " s" }, yaxis: { ticksuffix: ` ${unit}`, rangemode: "tozero" } };
    return draw("memory", traces, { showlegend: true, ...axes });
  };

  const ranks = (rows) => {
    const bar = ({ median_ns, exposed_per_step_ns: collectives, data_per_step_ns: loading }) => ({
      "own work": Math.max((median_ns ?? 0) - (collectives ?? 0) - (loading ?? 0), 0),
      "in collectives": collectives ?? 0,
      "waiting for data": loading ?? 0,
    });
    byId("ranks").style.height = `${Math.max(250, 18 * rows.length)}px`;
    const name = ({ rank, straggler }) => `rank ${rank}${straggler ? " (straggler)" : ""}`;
    return stackedBars("ranks", Object.fromEntries(rows.map((row) => [name(row), bar(row)])));
  };

  const flames = Object.entries(data.flames);
  const sections = [
    ["steps", data.steps, steps],
    ["breakdown", Object.keys(data.breakdown).length && data.breakdown, (bars) => stackedBars("breakdown", bars)],
    ["flame", flames.length, () => makeTabs(byId("flame-tabs"), flames.map(([name]) => name), (at) => flame(flames[at][1]))],
    ["memory", data.memory.length && data.memory, memory],
    ["ranks", data.ranks.length && data.ranks, ranks],
  ];
  for (const [id, figures] of sections) if (!figures) byId(id).closest("section").remove();
  byId("flame-tabs")?.toggleAttribute("hidden", flames.length < 2);
  Promise.all(sections.map(([, figures, show]) => figures && show(figures))).then(() => {
    document.body.dataset.readyMs = Math.round(performance.now());
  });
}
