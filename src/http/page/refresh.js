// The server renders the page. This changes only what differs, so a selection, the focus and scrolled tables stay.
const PERIOD_MS = 2000;
const stale = document.getElementById("stale");
let heardAt = new Date();
let title = document.title;
let timer;

// A node is known by its key, or else as the nth of its kind.
function byKey(parent) {
  const counts = new Map();
  return new Map(
    [...parent.childNodes].map((node) => {
      const kind = `${node.nodeName} ${node.dataset?.key}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${counts.get(kind)} ${kind}`, node];
    }),
  );
}

// To move such a node would cost it the selection or the focus, so its neighbours move around it.
function isInUse(node) {
  return node.contains(getSelection().anchorNode) || node.contains(document.activeElement);
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return node;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.data = fresh.data;
    return node;
  }
  for (const { name } of [...node.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const [known, wanted] = [byKey(node), byKey(fresh)];
  for (const [key, child] of known) {
    if (!wanted.has(key)) child.remove();
  }
  let next = node.firstChild;
  for (const [key, freshChild] of wanted) {
    const child = known.has(key) ? update(known.get(key), freshChild) : freshChild;
    if (child === next || isInUse(child)) next = child.nextSibling;
    else node.insertBefore(child, next);
  }
  return node;
}

async function refresh() {
  clearTimeout(timer);
  try {
    const answer = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(5000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const main = page.querySelector("main");
    if (!answer.ok || !main) throw new Error(answer.statusText);
    const scrolled = [...document.querySelectorAll(".scroll")].map((table) => [table, table.scrollLeft]);
    update(document.querySelector("main"), main);
    for (const [table, left] of scrolled) {
      if (table.scrollLeft !== left) table.scrollLeft = left;
    }
    [heardAt, title, stale.hidden] = [new Date(), page.title, true];
  } catch {
    const text = `No answer since ${heardAt.toLocaleString()}. These figures are old.`;
    if (stale.textContent !== text) stale.textContent = text;
    stale.hidden = false;
  }
  document.title = stale.hidden ? title : `✕ No answer · ${document.querySelector("h1").textContent}`;
  clearTimeout(timer);
  timer = setTimeout(refresh, PERIOD_MS);
}

// A browser slows the timers of a tab that is out of sight.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
timer = setTimeout(refresh, PERIOD_MS);
