// A form that is being filled in survives a refresh, wherever its finding moves on the page, and even if it goes.

function isDraft(form) {
  const isTyped = (field) => field.matches("input:not([type=hidden])") && field.value !== field.defaultValue;
  return [...form.elements].some(isTyped) || form.contains(document.activeElement);
}

// It stands outside the parts of the page that are patched.
function setAside(form) {
  const aside = Object.assign(document.createElement("aside"), { className: "set-aside" });
  const card = Object.assign(document.createElement("div"), { className: "card silence" });
  const text = Object.assign(document.createElement("p"), { textContent: form.dataset.whenGone });
  const discard = Object.assign(document.createElement("button"), { textContent: "Discard" });
  discard.addEventListener("click", () => aside.remove());
  card.append(text, form, discard);
  aside.append(card);
  document.getElementById("main").before(aside);
}

export function forget(form) {
  form.reset();
  document.activeElement.blur();
  form.closest(".set-aside")?.remove();
}

export function keepingDrafts(change) {
  const drafts = [...document.querySelectorAll("form[data-when-gone]")].filter(isDraft);
  const focused = document.activeElement;
  change();
  for (const form of drafts) {
    const aside = form.closest(".set-aside");
    const place = document.querySelector(`#main #${CSS.escape(form.id)}`);
    if (place === form || (!place && aside)) continue;
    if (place) {
      place.replaceWith(form);
      aside?.remove();
      for (let parent = form; (parent = parent.parentElement.closest("details")); ) parent.open = true;
    } else {
      setAside(form);
    }
    if (form.contains(focused)) focused.focus();
  }
}
