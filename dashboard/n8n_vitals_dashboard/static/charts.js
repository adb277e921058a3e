// Draws the figures that the server put in `data-figure`, in the page's colours and the viewer's time zone.

import { fromPlotly, localiseAxis } from "./time_axis.js";
import { utc } from "./times.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
const touch = matchMedia("(pointer: coarse)");
const drawn = new Map();

let library;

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
  figure.layout.font.family = getComputedStyle(plot).fontFamily;
  figure.layout.dragmode = touch.matches ? false : "zoom";
  if (figure.layout.xaxis.type === "date") localiseAxis(figure, plot.clientWidth);
  return figure;
}

function listen(plot) {
  plot.on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change && plot.layout.xaxis.type === "date") select(plot);
  });
  plot.on("plotly_click", ({ points: [point] }) => point.data.meta?.href && location.assign(point.data.meta.href));
}

// A stretch that is dragged across a chart becomes the time and range of the whole page.
function select(plot) {
  const [start, end] = plot.layout.xaxis.range.map(fromPlotly);
  const minutes = Math.max(1, Math.ceil((end - start) / 60_000));
  const form = document.getElementById("time-form");
  const query = new URLSearchParams(new FormData(form));
  query.set("at", utc(end));
  query.set("range", minutes > 600 ? `${Math.ceil(minutes / 60)}h` : `${minutes}m`);
  drawn.set(plot, null); // The Back button may bring this page back as it is now.
  location.assign(`${form.getAttribute("action")}?${query}#time-control`);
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
    const state = [plot.dataset.figure, getComputedStyle(plot).color].join();
    const isNew = !drawn.has(plot);
    if (drawn.get(plot) === state) continue;
    drawn.set(plot, state);
    await Plotly.react(plot, { ...readFigure(plot), config: CONFIG });
    if (isNew) listen(plot);
    await new Promise((resolve) => setTimeout(resolve)); // Lets clicks and keys through between charts.
  }
}
