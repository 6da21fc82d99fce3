// Fetching a server-rendered page, and updating the current one from it in place.

export function showError(message) {
  const banner = document.getElementById("error-banner");
  banner.textContent = message ?? "";
  banner.hidden = !message;
}

/** Returns the parsed page, or undefined after showing the error. */
export async function fetchPage(url, options) {
  try {
    const response = await fetch(url, options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 401) throw new Error("You are signed out. Reload the page to sign in.");
    if (!response.ok) throw new Error(page.querySelector("main .error")?.textContent ?? `Error ${response.status}.`);
    showError(null);
    return page;
  } catch (error) {
    showError(error instanceof TypeError ? "The server is unreachable." : error.message);
  }
}

/** Makes `current` equal to `updated`. Nodes are reused, which preserves their focus, scroll position and selection. */
export function morphNode(current, updated) {
  if (current.isEqualNode(updated)) return;
  if (current.nodeType !== Node.ELEMENT_NODE) {
    current.nodeValue = updated.nodeValue;
    return;
  }
  morphAttributes(current, updated);
  let cursor = current.firstChild;
  const removeUntil = (end) => {
    while (cursor !== end) {
      const next = cursor.nextSibling;
      cursor.remove();
      cursor = next;
    }
  };
  for (const child of [...updated.childNodes]) {
    const match = findMatch(cursor, child);
    if (match) {
      removeUntil(match);
      cursor = match.nextSibling;
      morphNode(match, child);
    } else {
      current.insertBefore(child, cursor);
    }
  }
  removeUntil(null);
}

/** A node with an id matches that id anywhere from `cursor` on. Any other node can match only `cursor` itself. */
function findMatch(cursor, node) {
  const id = node.getAttribute?.("id") ?? null;
  for (let candidate = cursor; candidate; candidate = id && candidate.nextSibling) {
    if (candidate.nodeName === node.nodeName && (candidate.getAttribute?.("id") ?? null) === id) return candidate;
  }
}

function morphAttributes(current, updated) {
  // The user, not the server, decides whether a <details> is open.
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !updated.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (name !== "open" && current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

export function isTextEntry(element) {
  return element.matches("select, textarea, input:not([type=checkbox], [type=range])");
}
