// Sends a silence without leaving the page, so that a refusal stands at the form and what was typed stays.

import { forget } from "./drafts.js";
import { refresh } from "./refresh.js";

function showProblem(form, text) {
  form.querySelector(".problem").textContent = text;
}

async function problemOfSending(form) {
  const { csrf_token: token, ...fields } = Object.fromEntries(new FormData(form));
  try {
    const response = await fetch(location.origin + form.dataset.api, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRFToken": token },
      body: JSON.stringify(fields),
      redirect: "manual",
      signal: AbortSignal.timeout(8000),
    });
    return response.status === 201 ? "" : ((await response.json()).reason ?? response.statusText);
  } catch {
    return "n8n-vitals did not confirm the silence. Try again when it answers.";
  }
}

export function enhanceSilences() {
  const onForms = (type, handle) =>
    document.addEventListener(
      type,
      (event) => {
        const form = event.target.closest("form[data-api]");
        if (form) handle(form, event);
      },
      true,
    );
  onForms("input", (form) => showProblem(form, ""));
  onForms("invalid", (form, event) => {
    event.preventDefault();
    showProblem(form, event.target.title);
    event.target.focus();
  });
  onForms("submit", async (form, event) => {
    event.preventDefault();
    const problem = await problemOfSending(form);
    showProblem(form, problem);
    if (problem) return;
    forget(form);
    refresh();
  });
}
