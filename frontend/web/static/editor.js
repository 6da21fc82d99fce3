// The graph editor. The server applies each edit and renders the page; this script holds the state and its history.

import { fetchPage, isTextEntry, morphNode } from "./dom.js";
import { applySettings } from "./site.js";

const MAX_HISTORY_LENGTH = 50;
const DRAG_THRESHOLD_PX = 4;
const editor = document.getElementById("editor");

const readFields = (form, submitter) => Object.fromEntries(new FormData(form, submitter));
const readState = () => readFields(document.getElementById("state"));

// `states[index]` is the current state. In the tab's history entry, they survive a reload and Back.
let { states, index } = history.state ?? { states: [], index: -1 };
let selectedId = null;
let pendingRequests = Promise.resolve();

/** Requests run one after another, because each applies to the graph that the previous one returned. */
function enqueue(runRequest) {
  pendingRequests = pendingRequests.then(runRequest).catch(reportError);
}

/** Returns whether the server rendered `fields`. */
async function render(fields) {
  editor.ariaBusy = "true";
  const page = await fetchPage("/editor", { method: "POST", body: new URLSearchParams(fields) });
  if (page) updateEditor(page.getElementById("editor"));
  editor.ariaBusy = "false";
  return Boolean(page);
}

function updateEditor(updated) {
  const keptValues = [...editor.querySelectorAll("[data-keep-values] :is(select, input[list])")].map(
    (control) => [control, control.value],
  );
  morphNode(editor, updated);
  // A control that the user has changed ignores the server's value until its form is reset.
  for (const form of editor.querySelectorAll("form")) form.reset();
  for (const [control, value] of keptValues) {
    if (!control.options || [...control.options].some((option) => option.value === value)) control.value = value;
  }
  applySettings();
  selectNode(selectedId);
}

function storeHistory() {
  history.replaceState({ states, index }, "");
  document.getElementById("undo").disabled = index <= 0;
  document.getElementById("redo").disabled = index >= states.length - 1;
}

function applyEdit(fields) {
  enqueue(async () => {
    if (!(await render({ ...states[index], ...fields }))) return;
    const state = readState();
    if (JSON.stringify(state) === JSON.stringify(states[index])) return;
    states = [...states.slice(0, index + 1), state].slice(-MAX_HISTORY_LENGTH);
    index = states.length - 1;
    storeHistory();
  });
}

function moveInHistory(step) {
  enqueue(async () => {
    if (!states[index + step] || !(await render(states[index + step]))) return;
    index += step;
    storeHistory();
  });
}

/** Highlights the node's box and row, and hides the relations that do not involve it. */
function selectNode(nodeId) {
  const elements = [...editor.querySelectorAll("[data-node]")];
  selectedId = elements.some((element) => element.dataset.node === nodeId) ? nodeId : null;
  for (const element of elements) element.classList.toggle("selected", element.dataset.node === selectedId);
  for (const row of editor.querySelectorAll("[data-subject]")) {
    row.hidden = selectedId !== null && ![row.dataset.subject, row.dataset.object].includes(selectedId);
  }
  document.getElementById("relation-filter").textContent = selectedId ? `; showing those of ${selectedId}` : "";
}

function revealSelectedRow() {
  const row = editor.querySelector("form.selected");
  row?.parentElement.scrollTo({ top: row.offsetTop - row.offsetHeight });
}

function startDrag(box, start) {
  const pixelsPerUnit = box.ownerSVGElement.getScreenCTM().a;
  const listeners = new AbortController();
  const listen = (type, listener) => addEventListener(type, listener, { signal: listeners.signal });
  const getOffset = (event) => [event.clientX - start.clientX, event.clientY - start.clientY];
  const toUnits = (offset) => offset.map((pixels) => pixels / pixelsPerUnit);
  const cancelDrag = () => {
    listeners.abort();
    box.removeAttribute("transform");
  };
  listen("pointermove", (event) => box.setAttribute("transform", `translate(${toUnits(getOffset(event))})`));
  listen("pointercancel", cancelDrag);
  listen("pointerup", (event) => {
    const offset = getOffset(event);
    if (Math.hypot(...offset) < DRAG_THRESHOLD_PX) return cancelDrag();
    listeners.abort();
    const [offset_x, offset_y] = toUnits(offset);
    applyEdit({ action: "drag", node: box.dataset.node, offset_x, offset_y });
  });
}

editor.addEventListener("pointerdown", (event) => {
  const element = event.target.closest("[data-node]");
  if (event.button || !(element || event.target.closest("#canvas"))) return;
  selectNode(element?.dataset.node);
  if (element?.matches(".box")) {
    revealSelectedRow();
    startDrag(element, event);
  }
});

editor.addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = readFields(event.target, event.submitter);
  // The state form's graph may be older than a pending edit's, so it counts only if the user changed its text.
  const graphInput = event.target.elements.graph;
  if (graphInput && graphInput.value === graphInput.defaultValue) delete fields.graph;
  applyEdit(fields);
});

addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
    if (isTextEntry(event.target) && !event.target.matches("select")) return;
    event.preventDefault();
    moveInHistory(event.shiftKey ? 1 : -1);
  } else if (event.key === "Escape" && selectedId) {
    selectNode(null);
  } else if (event.key === "Delete" && selectedId && !isTextEntry(event.target)) {
    applyEdit({ action: "remove", node: selectedId });
  }
});

document.getElementById("undo").addEventListener("click", () => moveInHistory(-1));
document.getElementById("redo").addEventListener("click", () => moveInHistory(1));
if (states.length) moveInHistory(0);
else applyEdit(readState());
