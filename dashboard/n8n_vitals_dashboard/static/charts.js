// Draws the figures that the server put in `data-figure`, in the page's colours and the viewer's time zone.

import { wallClock } from "./times.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
const touch = matchMedia("(pointer: coarse)");
const drawn = new Map();

let library;
let zoom = null; // One stretch of time for all the charts of a page.

function loadLibrary() {
  library ??= new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: document.body.dataset.plotly });
    script.onload = () => resolve(true);
    script.onerror = () => {
      library = undefined;
      resolve(false);
    };
    document.head.append(script);
  });
  return library;
}

function readFigure(plot) {
  const probe = document.getElementById("colour-probe");
  const figure = JSON.parse(plot.dataset.figure, (key, value) => {
    if (!key.endsWith("color")) return value;
    probe.style.color = value;
    return getComputedStyle(probe).color;
  });
  const { xaxis, shapes = [], font } = figure.layout;
  font.family = getComputedStyle(plot).fontFamily;
  figure.layout.dragmode = touch.matches ? false : "zoom";
  if (xaxis.type === "date") {
    for (const trace of figure.data) trace.x = trace.x.map(wallClock);
    for (const shape of shapes) Object.assign(shape, { x0: wallClock(shape.x0), x1: wallClock(shape.x1) });
    xaxis.range = zoom ? [...zoom] : xaxis.range.map(wallClock);
  }
  return figure;
}

function listen(plot) {
  plot.on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change && plot.layout.xaxis.type === "date") setZoom([...plot.layout.xaxis.range]);
  });
  plot.on("plotly_doubleclick", resetZoom);
  plot.on("plotly_click", ({ points: [point] }) => point.data.meta?.href && location.assign(point.data.meta.href));
}

function setZoom(range) {
  zoom = range;
  const reset = document.getElementById("reset-zoom");
  if (reset) reset.hidden = zoom === null;
  drawCharts();
}

export function resetZoom() {
  setZoom(null);
}

export async function drawCharts() {
  if (!document.querySelector(".plot") || document.hidden || !(await loadLibrary())) return;
  for (const plot of drawn.keys()) {
    if (!plot.isConnected) {
      Plotly.purge(plot);
      drawn.delete(plot);
    }
  }
  for (const plot of document.querySelectorAll(".plot")) {
    const state = [plot.dataset.figure, zoom, getComputedStyle(plot).color].join();
    const isNew = !drawn.has(plot);
    if (drawn.get(plot) === state) continue;
    drawn.set(plot, state);
    await Plotly.react(plot, { ...readFigure(plot), config: CONFIG });
    if (isNew) listen(plot);
    await new Promise((resolve) => setTimeout(resolve)); // Lets clicks and keys through between charts.
  }
}
