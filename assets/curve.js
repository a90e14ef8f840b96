// The browser's half of `falling_curve` in app/canvas.py.

const [WIDTH, HEIGHT, PAD] = [340, 300, 26];
const across = (t) => PAD + t * (WIDTH - 2 * PAD);
const up = (value) => HEIGHT - PAD - value * (HEIGHT - 2 * PAD);
const through = (values) => values.map((value, n) => `${across(n / (values.length - 1))},${up(value)}`).join(" ");

function shape(parent, tag, attributes) {
  const made = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function create(parent) {
  const { colours, knots: first } = parent.wanted.data;
  const style = `width: 100%; max-width: ${WIDTH + 60}px; touch-action: none; user-select: none;`;
  const svg = shape(parent, "svg", { class: "cutaway-curve", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, style });
  const box = { x: PAD, y: PAD, width: WIDTH - 2 * PAD, height: HEIGHT - 2 * PAD };
  shape(svg, "rect", { ...box, fill: "none", stroke: colours.frame, opacity: 0.5 });
  for (const [text, x, y] of [["1", 12, up(1)], ["α", 12, up(0.5)], ["0", 12, up(0)], ["time t", across(0.5), HEIGHT - 12]]) {
    shape(svg, "text", { x, y: y + 4, fill: "currentColor", "font-size": 13, "text-anchor": "middle" }).textContent = text;
  }
  const guide = shape(svg, "polyline", { fill: "none", stroke: colours.guide, "stroke-width": 2, "stroke-dasharray": "5 4" });
  const line = shape(svg, "polyline", { fill: "none", stroke: colours.line, "stroke-width": 2.5 });
  let knots = [];
  let held = null;

  const place = () => handles.forEach((handle, n) => {
    handle.setAttribute("cy", up(knots[n]));
    handle.setAttribute("aria-valuenow", knots[n].toFixed(2));
  });
  // A handle pushes its neighbours along, so that the curve never rises.
  const move = (moved, wanted) => {
    const value = Math.min(1, Math.max(0, wanted));
    knots = knots.map((old, n) => (n === moved ? value : (n < moved ? Math.max : Math.min)(old, value)));
    line.setAttribute("points", through([1, ...knots, 0]));
    place();
  };
  const send = () => parent.wanted.setTriggerValue("bent", { knots, at: Date.now() });
  const handles = first.map((_, n) => {
    const look = { cx: across((n + 1) / (first.length + 1)), r: 9, fill: colours.line, cursor: "ns-resize" };
    const role = { tabindex: 0, role: "slider", "aria-label": `Knot ${n + 1}`, "aria-valuemin": 0, "aria-valuemax": 1 };
    const handle = shape(svg, "circle", { ...look, ...role });
    handle.onpointerdown = (event) => (handle.setPointerCapture(event.pointerId), (held = n));
    handle.onpointermove = (event) => {
      if (held !== n) return;
      const { y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
      move(n, (up(0) - y) / (up(0) - up(1)));
    };
    handle.onpointerup = handle.onpointercancel = () => ((held = null), send());
    handle.onkeydown = (event) => {
      const step = { ArrowUp: 0.02, ArrowDown: -0.02 }[event.key];
      if (step) event.preventDefault(), move(n, knots[n] + step), send();
    };
    return handle;
  });

  svg.redraw = () => {
    if (held !== null) return;
    const { data } = parent.wanted;
    knots = data.knots;
    guide.setAttribute("points", through(data.guide));
    line.setAttribute("points", through(data.line));
    place();
  };
  return svg;
}

export default function ({ data, parentElement, setTriggerValue }) {
  parentElement.wanted = { data, setTriggerValue };
  (parentElement.querySelector(".cutaway-curve") ?? create(parentElement)).redraw();
}
