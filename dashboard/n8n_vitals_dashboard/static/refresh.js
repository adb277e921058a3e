// Fetches the page again and patches what differs, so that scroll, focus and selection stay put.

import { keepingDrafts } from "./drafts.js";
import { localiseTimes } from "./times.js";

const TIMEOUT_MILLISECONDS = 8000;
const SIGNED_OUT = "You are signed out.";
const PATCHED = ["status", "notices", "main", "foot", "favicon"];

let fetchedAt = Date.now();
let lost = null;
let newest = 0;
let afterPatch;

function patchAttributes(old, fresh) {
  // What the viewer opened and what Plotly added are not the server's to undo.
  const kept = (name) => name === "open" || (old.matches(".plot") && name === "class");
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !kept(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !kept(name)) old.setAttribute(name, value);
  }
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep")) {
    patchAttributes(old, fresh);
    if (!old.matches(".plot")) patchChildren(old, fresh);
  }
}

// Children are paired by id, or else by tag in order. Moving a node would take its focus, so the others move.
function patchChildren(old, fresh) {
  const unpaired = Map.groupBy([...old.childNodes], (node) => `${node.nodeName}#${node.id}`);
  const pairs = [...fresh.childNodes].map((node) => [unpaired.get(`${node.nodeName}#${node.id}`)?.shift(), node]);
  for (const node of [...unpaired.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    if (kept && (kept === next || kept.contains(document.activeElement))) next = kept.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

export async function refresh() {
  const request = ++newest;
  try {
    // A URL that holds a user and password cannot be fetched; the browser sends them by itself.
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== newest) return;
    if (response.ok && page.getElementById("status")) {
      localiseTimes(page);
      keepingDrafts(() => PATCHED.forEach((id) => patch(document.getElementById(id), page.getElementById(id))));
      document.getElementById("status").dataset.title = page.title;
      [fetchedAt, lost] = [Date.now(), null];
      afterPatch();
    } else if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
      // No page of ours redirects: a proxy is sending the viewer to its sign-in page.
      lost = SIGNED_OUT;
    } else {
      lost = response.ok ? "Something else answered in its place." : `The answer was HTTP ${response.status}.`;
    }
  } catch {
    if (request === newest) lost = "It does not answer.";
  }
  showFreshness();
}

function showConnection() {
  document.getElementById("lost").hidden = lost === null || lost === SIGNED_OUT;
  document.getElementById("signed-out").hidden = lost !== SIGNED_OUT;
  const reason = document.getElementById("lost-reason");
  if (lost && reason.textContent !== lost) reason.textContent = lost;
}

function showFreshness() {
  const status = document.getElementById("status").dataset;
  if (document.getElementById("lost")) showConnection();
  // What a page says of the past does not grow old.
  if (!status.ageSeconds) {
    document.body.classList.remove("is-old");
    document.title = status.title ?? document.title;
    return;
  }
  const seconds = Math.round(Number(status.ageSeconds) + (Date.now() - fetchedAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const stale = seconds > Number(status.staleSeconds);
  const old = stale || lost !== null;
  status.title ??= document.title;
  document.title = old ? ["Out of date", document.body.dataset.name, "n8n-vitals"].filter(Boolean).join(" · ") : status.title;
  if (old) document.getElementById("favicon").href = document.body.dataset.unknownIcon;
  document.body.classList.toggle("is-old", old);
  document.getElementById("age")?.replaceChildren(`${age} ago`);
  document.getElementById("stale").hidden = !stale || lost !== null;
}

export function keepFresh(onPatched) {
  afterPatch = onPatched;
  const seconds = Number(document.getElementById("status").dataset.refreshSeconds);
  if (!seconds) return;
  const again = async () => {
    // Asking again would make the browser prompt for the password every few seconds.
    if (lost !== SIGNED_OUT) await refresh();
    if (document.getElementById("status").dataset.refreshSeconds) setTimeout(again, seconds * 1000);
  };
  setTimeout(again, seconds * 1000);
  setInterval(showFreshness, 1000);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  showFreshness();
}
