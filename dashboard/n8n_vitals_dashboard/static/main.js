import { drawCharts } from "./charts.js";
import { enhanceRunPages } from "./runs.js";
import { keepFresh, refresh } from "./refresh.js";
import { enhanceSilences } from "./silences.js";
import { fitTables } from "./tables.js";
import { localiseTimes } from "./times.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const root = document.documentElement;
  const system = prefersDark.matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) {
    delete root.dataset.theme;
    localStorage.removeItem("n8n-vitals-theme");
  } else {
    localStorage.setItem("n8n-vitals-theme", root.dataset.theme);
  }
  drawCharts();
}

// Pages served over plain HTTP from another host have no navigator.clipboard; the copy event works on all.
function copy(button) {
  const link = button.dataset.copyLink ? new URL(button.dataset.copyLink, location.href).href : "";
  const text = [button.dataset.copy, link].filter(Boolean).join("\n");
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const outcome = document.execCommand("copy") ? "Copied" : "The browser refused to copy";
  document.removeEventListener("copy", supply);
  const toast = document.getElementById("toast");
  toast.textContent = outcome;
  setTimeout(() => (toast.textContent = ""), 2000);
}

function search(form) {
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  refresh();
}

// What has been typed into the planner goes along to another time or range, also before it was sent.
function carryInto(query) {
  const form = document.querySelector("form[data-carry]");
  for (const [name, value] of form ? new FormData(form) : []) {
    if (name !== "at" && name !== "range") query.set(name, value);
  }
}

document.addEventListener("click", ({ target }) => {
  if (!target.closest("#more")) document.getElementById("more").open = false;
  const link = target.closest(".ranges a, #back-to-now");
  if (link) {
    const url = new URL(link.href);
    carryInto(url.searchParams);
    link.href = url;
  }
  const button = target.closest("button");
  if (button?.id === "theme") switchTheme();
  else if (button?.matches("[data-copy], [data-copy-link]")) copy(button);
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id === "time-form") carryInto(formData);
});

document.addEventListener("keydown", ({ key }) => {
  const menu = key === "Escape" && document.querySelector("#more[open], #choose-time[open]");
  if (!menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

let typing;
document.addEventListener("input", ({ target }) => {
  if (target.type !== "search") return;
  clearTimeout(typing);
  typing = setTimeout(() => search(target.form), 200);
});

prefersDark.addEventListener("change", drawCharts);
addEventListener("pageshow", ({ persisted }) => persisted && drawCharts());
localiseTimes(document);
enhanceRunPages();
enhanceSilences();
fitTables();
addEventListener("resize", fitTables);
document.addEventListener("toggle", fitTables, true);
keepFresh(() => {
  fitTables();
  drawCharts();
});
// The chart library is large: let the verdict be painted first.
requestAnimationFrame(() => setTimeout(drawCharts));
