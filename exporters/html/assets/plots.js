// What the charts and the flame graph share.
Bokeh.set_log_level("warn");
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

const blankPlot = (options) =>
  Bokeh.Plotting.figure({ tools: [], toolbar_location: null, sizing_mode: "stretch_width", outline_line_color: null, ...options });

const columnsOf = (rows) => Object.fromEntries(Object.keys(rows[0]).map((key) => [key, rows.map((row) => row[key])]));
const sourceOf = (rows) => new Bokeh.ColumnDataSource({ data: columnsOf(rows) });

// Bokeh escapes a field's value, so a name stays text.
const withTips = (plot, renderer) =>
  plot.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips: '<div style="max-width: 500px">@tip</div>', point_policy: "follow_mouse" }));
