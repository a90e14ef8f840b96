// The browser's half of app/widgets/charts.py.

const LEAST_DATA_WIDTH = 180;

function loadPlotly(path) {
  window.cutawayPlotly ??= window.Plotly ?? new Promise((resolve, reject) => {
    const early = document.querySelector(`script[src="${path}"]`);
    const script = early ?? document.head.appendChild(Object.assign(document.createElement("script"), { src: path }));
    script.onload = () => resolve(window.Plotly);
    script.onerror = reject;
  });
  return window.cutawayPlotly;
}

// Charts draw one to a frame, in the page's order, so the first picture never waits for those below it.
function inTurn(draw) {
  const painted = () => new Promise((resolve) => (document.hidden ? resolve() : requestAnimationFrame(() => setTimeout(resolve))));
  window.cutawayDrawing = Promise.resolve(window.cutawayDrawing).then(draw).catch(console.error).then(painted);
}

// A figure may ask for `meta.least_width`, and else on a phone each panel across gets 210 px. If that does not fit, it scrolls.
function widthFor(plot, layout) {
  const panels = Object.keys(layout).filter((name) => /^(xaxis|ternary)\d*$/.test(name)).map((name) => layout[name].domain);
  const starts = panels.map((domain) => (domain?.x ?? domain)?.[0] ?? 0);
  const least = layout.meta?.least_width ?? (innerWidth < 700 ? 210 * new Set(starts).size : 0);
  plot.parentElement.classList.toggle("cutaway-scrolls", plot.clientWidth > 0 && least > plot.clientWidth + 20);
  return plot.clientWidth && Math.max(plot.clientWidth, least);
}

// Plotly never wraps a title, and on a phone a long one would run off the chart.
function wrapTitles(layout) {
  for (const [name, axis] of Object.entries(layout)) {
    const text = /^xaxis\d*$/.test(name) && axis.title?.text;
    if (text && !text.includes("<")) axis.title.text = text.replace(/(?=.{31})(.{12,30}) /g, "$1<br>");
  }
}

function create(parent, Plotly) {
  const plot = parent.appendChild(document.createElement("div"));
  plot.className = "cutaway-chart";
  // Made once: given other buttons than it has, Plotly throws the chart away and draws it twice.
  plot.cameras = [camera(Plotly, "svg"), camera(Plotly, "png")];
  new ResizeObserver(() => {
    const width = plot.isConnected && plot.layout && widthFor(plot, plot.layout);
    if (width && width !== plot.layout.width) Plotly.relayout(plot, { width });
  }).observe(plot);
  // Text takes the page's colour, which changes with the theme and without a rerun.
  const watch = setInterval(() => {
    if (!plot.isConnected) return clearInterval(watch), Plotly.purge(plot);
    const colour = getComputedStyle(plot).color;
    if (plot.layout && colour !== plot.layout.font.color) Plotly.relayout(plot, { "font.color": colour });
  }, 500);
  return plot;
}

// The page's colours would leave pale text on a clear ground, so a saved picture is dark on white.
function camera(Plotly, format) {
  const click = ({ data, layout, filename, _fullLayout: { width, height } }) => {
    const light = { ...layout, paper_bgcolor: "#fff", font: { ...layout.font, color: "#1f2430" } };
    return Plotly.downloadImage({ data, layout: light }, { format, filename, width, height, scale: format === "png" ? 2 : 1 });
  };
  return { name: format, title: `Save as ${format.toUpperCase()}`, icon: Plotly.Icons[format === "svg" ? "camera" : "camera-retro"], click };
}

function listen(plot, data, setTriggerValue) {
  const send = (points) => {
    const picked = points.map((point) => point.customdata).filter((each) => each !== undefined);
    const plain = picked.map((each) => (ArrayBuffer.isView(each) ? Array.from(each) : each));
    if (plain.length || !points.length) setTriggerValue("selected", { points: plain, at: Date.now() });
  };
  for (const name of ["plotly_click", "plotly_selected", "plotly_deselect"]) plot.removeAllListeners(name);
  if (data.clicks) plot.on("plotly_click", (event) => send(event.points.slice(0, 1)));
  if (data.lasso) {
    plot.on("plotly_selected", (event) => (event?.lassoPoints || event?.range) && send(event.points));
    plot.on("plotly_deselect", () => send([]));
  }
}

// A trace with `meta.ranks` holds one line of `meta.points` points for each rank, in order.
function cutAt(traces, count) {
  return traces.map((trace) => {
    if (!trace.meta?.ranks) return trace;
    const end = trace.meta.points * trace.meta.ranks.filter((rank) => rank < count).length;
    const cut = ({ bdata }) => new Float32Array(Uint8Array.from(atob(bdata), (c) => c.charCodeAt(0)).buffer, 0, end);
    return { ...trace, x: cut(trace.x), y: cut(trace.y) };
  });
}

// It redraws with no word to the server, which only hears where it came to rest.
function rankSlider(plot, Plotly, { label, value }, most, setTriggerValue) {
  const box = (plot.slider ??= plot.parentElement.appendChild(document.createElement("label")));
  if (!box.className) {
    box.className = "cutaway-slider";
    box.innerHTML = '<span></span><input type="range" min="0" step="10"><output></output>';
    Object.assign(box.children[1], { max: 1e6, value });
  }
  const [name, input, shown] = box.children;
  const describe = () => (shown.textContent = `${Math.min(input.value, most)} of ${most}`);
  [name.textContent, input.max] = [label, 10 * Math.ceil(most / 10)];
  describe();
  input.oninput = () => (describe(), Plotly.react(plot, cutAt(JSON.parse(plot.drawn).data, +input.value), plot.layout));
  input.onchange = () => {
    clearTimeout(box.resting);
    box.resting = setTimeout(() => setTriggerValue("slid", +input.value), 600);
  };
  return +input.value;
}

export default function ({ data, parentElement, setTriggerValue }) {
  parentElement.wanted = data;
  inTurn(async () => {
    const Plotly = await loadPlotly(data.library);
    if (parentElement.wanted !== data || !parentElement.isConnected) return;
    const plot = parentElement.querySelector(".cutaway-chart") ?? create(parentElement, Plotly);
    plot.filename = data.name;
    if (plot.drawn !== data.figure) {
      const figure = JSON.parse((plot.drawn = data.figure));
      const { layout } = figure;
      layout.font = { ...layout.font, color: getComputedStyle(plot).color };
      layout.width = widthFor(plot, layout) || undefined;
      if (layout.width < 420) wrapTitles(layout);
      layout.modebar = { bgcolor: "rgba(0,0,0,0)", color: "#8A919E", activecolor: "#2587C8" };
      if (data.lasso) layout.dragmode ??= "lasso";
      figure.config = {
        displaylogo: false,
        showSendToCloud: false,
        modeBarButtonsToAdd: plot.cameras,
        modeBarButtonsToRemove: ["toImage", "autoScale2d", "zoomIn2d", "zoomOut2d", "sendChartToCloud", ...(data.lasso ? [] : ["lasso2d", "select2d"])],
      };
      // `react` adds to the frames that the chart has, and loses them if they keep their names.
      const { frames = [], ...still } = figure;
      if (data.slider) still.data = cutAt(still.data, rankSlider(plot, Plotly, data.slider, layout.meta.lines, setTriggerValue));
      await Plotly.react(plot, still);
      // On a phone, long labels can leave the data no room. The chart then scrolls.
      const lacking = LEAST_DATA_WIDTH - plot._fullLayout._size.w;
      if (lacking > 0 && innerWidth < 700 && layout.width) {
        layout.meta = { ...layout.meta, least_width: layout.width + lacking + 40 };
        await Plotly.relayout(plot, { width: widthFor(plot, layout) });
      }
      await Plotly.deleteFrames(plot);
      if (frames.length) await Plotly.addFrames(plot, frames);
    }
    listen(plot, data, setTriggerValue);
  });
}
