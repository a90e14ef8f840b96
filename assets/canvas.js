// The browser's half of app/canvas.py. Points are shares of the canvas, from its lower left corner.

const SPACING = 0.012; // between a stroke's points, so that a slow hand weighs no more than a quick one

function element(parent, tag, style, properties = {}) {
  const made = Object.assign(parent.appendChild(document.createElement(tag)), properties);
  made.style.cssText = style;
  return made;
}

function paint(canvas, data, points) {
  const pen = canvas.getContext("2d");
  pen.setTransform(canvas.width, 0, 0, -canvas.height, 0, canvas.height);
  pen.clearRect(0, 0, 1, 1);
  pen.fillStyle = data.colours.shade;
  data.backdrop?.forEach((row, y) => row.forEach((amount, x) => {
    const [across, up] = [1 / (row.length - 1), 1 / (data.backdrop.length - 1)];
    pen.globalAlpha = 0.7 * Math.sqrt(amount);
    pen.fillRect((x - 0.5) * across, (y - 0.5) * up, across, up);
  }));
  pen.fillStyle = pen.strokeStyle = data.colours.ink;
  pen.lineWidth = 0.006;
  pen.beginPath();
  for (const [x, y] of points) {
    if (data.mode === "region") pen.lineTo(x, y);
    else pen.moveTo(x, y), pen.arc(x, y, 0.008, 0, 2 * Math.PI);
  }
  pen.closePath();
  pen.globalAlpha = data.mode === "region" ? 0.2 : 1;
  pen.fill();
  pen.globalAlpha = 1;
  if (data.mode === "region") pen.stroke();
}

function create(parent) {
  const root = element(parent, "div", "", { className: "cutaway-canvas" });
  const { side } = parent.wanted.data;
  const border = "border: 1px solid #8A919E; border-radius: 0.5rem;";
  const look = `${border} width: ${side}px; max-width: 100%; display: block; cursor: crosshair; touch-action: none;`;
  const canvas = element(root, "canvas", look, { width: 2 * side, height: 2 * side, ariaLabel: "Drawing area" });
  const row = element(root, "div", "display: flex; gap: 0.5rem; align-items: center; margin-top: 0.5rem;");
  const button = (textContent, colours) => element(row, "button", `${border} padding: 0.3rem 0.9rem; ${colours}`, { textContent });
  const use = button("Use this drawing", "background: #0072B2; color: white;");
  const clear = button("Clear", "background: none; color: inherit;");
  const count = element(row, "span", "");
  let points = [];
  let last = null;

  root.redraw = () => {
    const { data } = parent.wanted;
    paint(canvas, data, points);
    use.disabled = points.length < (data.mode === "region" ? 3 : 2);
    use.style.opacity = use.disabled ? 0.5 : 1;
    count.textContent = points.length >= data.most ? `${data.most} points: the limit` : `${points.length} points`;
  };
  const place = (event) => {
    const { left, bottom, width, height } = canvas.getBoundingClientRect();
    return [(event.clientX - left) / width, (bottom - event.clientY) / height].map((v) => Math.min(1, Math.max(0, v)));
  };
  const add = (point) => {
    last = point;
    if (points.length < parent.wanted.data.most) points.push(point);
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    if (parent.wanted.data.mode === "region") points = [];
    add(place(event));
    root.redraw();
  };
  canvas.onpointermove = (event) => {
    if (!last) return;
    const [x, y] = place(event);
    for (let gap; (gap = Math.hypot(x - last[0], y - last[1])) >= SPACING; ) {
      add([last[0] + ((x - last[0]) * SPACING) / gap, last[1] + ((y - last[1]) * SPACING) / gap]);
    }
    root.redraw();
  };
  canvas.onpointerup = canvas.onpointercancel = () => (last = null);
  clear.onclick = () => ((points = []), root.redraw());
  use.onclick = () => parent.wanted.setTriggerValue("drawn", { points, at: Date.now() });
  return root;
}

export default function ({ data, parentElement, setTriggerValue }) {
  parentElement.wanted = { data, setTriggerValue };
  (parentElement.querySelector(".cutaway-canvas") ?? create(parentElement)).redraw();
}
