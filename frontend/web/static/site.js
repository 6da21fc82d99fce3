// Behaviour that all pages share: live updates, view settings, keyboard shortcuts and form conveniences.

import { fetchPage, isTextEntry, morphNode } from "./dom.js";

const POLL_INTERVAL_MS = 1000;
const FOLLOW_TOLERANCE_PX = 8;
const DEFAULT_MASK_OPACITY = 0.5;

function scrollToEnd(element) {
  element.scrollTop = element.scrollHeight;
}

async function pollForUpdates() {
  const current = document.querySelector("[data-poll]");
  if (!current) return;
  const updated = document.hidden ? null : (await fetchPage(location.href))?.getElementById(current.id);
  if (updated) {
    // A log follows its newest line unless the user has scrolled up.
    const followers = [...current.querySelectorAll("[data-follow]")].filter(
      (log) => log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_TOLERANCE_PX,
    );
    morphNode(current, updated);
    followers.forEach(scrollToEnd);
  }
  setTimeout(pollForUpdates, POLL_INTERVAL_MS);
}

/** Restores each `data-setting` control from the tab's storage, and applies the mask's opacity. */
export function applySettings() {
  for (const control of document.querySelectorAll("[data-setting]")) {
    const value = sessionStorage.getItem(control.dataset.setting);
    if (value !== null) control[control.type === "checkbox" ? "checked" : "value"] = JSON.parse(value);
  }
  document.documentElement.style.setProperty("--mask-opacity", document.getElementById("mask-opacity")?.value ?? 0);
}

function storeSetting(control, value) {
  sessionStorage.setItem(control.dataset.setting, JSON.stringify(value));
  applySettings();
}

addEventListener("input", ({ target }) => {
  if (target.dataset.setting) storeSetting(target, target.type === "checkbox" ? target.checked : target.value);
});

addEventListener("change", ({ target }) => target.name && target.closest("[data-auto-submit]")?.requestSubmit());

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("keydown", (event) => {
  const adjustsSlider = event.target.type === "range" && event.key.startsWith("Arrow");
  if (event.ctrlKey || event.metaKey || event.altKey || adjustsSlider || isTextEntry(event.target)) return;
  const slider = document.getElementById("mask-opacity");
  if (slider && event.key.toLowerCase() === "m") storeSetting(slider, slider.valueAsNumber ? 0 : DEFAULT_MASK_OPACITY);
  document.querySelector(`[data-key="${CSS.escape(event.key)}" i]`)?.click();
});

// A slider that kept the focus after a drag would take the arrow keys from the pager.
addEventListener("pointerup", ({ target }) => target.type === "range" && target.blur());

// Behind a proxy, only the browser knows the public scheme and host.
for (const element of document.querySelectorAll("[data-origin]")) element.textContent = location.origin;
document.querySelector("[aria-invalid]")?.focus();
document.querySelectorAll("[data-follow]").forEach(scrollToEnd);
applySettings();
setTimeout(pollForUpdates, POLL_INTERVAL_MS);
