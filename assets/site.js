
// Reports and published pages: fetching figures, and switching between scenes and views. It follows chart.js.

const FILES = document.currentScript.getAttribute("src")?.replace(/site\.js$/, "") ?? "";
const figures = {};

// A page opened from a disk may not fetch, but may load a script. A figure's script calls addFigure.
function figureNamed(name, isComing = false) {
  if (!figures[name]) {
    figures[name] = Promise.withResolvers();
    if (!isComing) document.head.append(Object.assign(document.createElement("script"), { src: `${FILES}${name}.js` }));
  }
  return figures[name];
}

function addFigure(name, figure) {
  figureNamed(name, true).resolve(JSON.stringify(figure));
}

async function drawBox(box) {
  const name = box.dataset.figure;
  const figure = await figureNamed(name).promise;
  if (box.dataset.figure === name) drawChart({ data: { figure, name, library: `${FILES}plotly.js` }, parentElement: box });
}

function showScene() {
  const scenes = [...document.querySelectorAll("[data-scene]")];
  const wanted = scenes.find((scene) => `#${scene.dataset.scene}` === location.hash) ?? scenes[0];
  const pressed = document.activeElement?.closest("[data-scene] a")?.textContent;
  for (const scene of scenes) scene.hidden = scene !== wanted;
  // The link that was pressed is now hidden, so the keyboard moves to its twin in the new scene.
  const links = [...(pressed ? wanted.querySelectorAll("a") : [])];
  (links.find((link) => link.textContent === pressed) ?? links[0])?.focus({ preventScroll: true });
  for (const box of (wanted ?? document).querySelectorAll("[data-figure]")) drawBox(box);
}

// A scene lists its figures in the order in which its controls count up, the last one fastest.
function changeView({ target }) {
  const scene = target.closest("[data-views]");
  const place = [...scene.querySelectorAll("select")].reduce((sum, each) => sum * each.length + each.selectedIndex, 0);
  const box = scene.querySelector("[data-figure]");
  const [name, reading] = JSON.parse(scene.dataset.views)[place];
  box.dataset.figure = name;
  scene.querySelector(".embed").href = `${FILES}${name}.html`;
  scene.querySelector(".reading").outerHTML = reading;
  drawBox(box);
}

addEventListener("DOMContentLoaded", showScene);
addEventListener("hashchange", showScene);
addEventListener("change", changeView);
