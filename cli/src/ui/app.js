// Keeps <main> current, sends the trace form, and hands traces to Perfetto.

const REFRESH_MS = 2000;
const main = document.querySelector("main");
const banner = document.getElementById("banner");

function say(text) {
  banner.textContent = text;
  banner.hidden = !text;
}

// Changes only what differs, so that focus, selection, scrolling and typed text stay.
function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, index) => {
    const current = old.childNodes[index];
    if (!current) old.append(node);
    else if (current.nodeName !== node.nodeName || current.id !== node.id) current.replaceWith(node);
    else if (node.nodeType !== Node.ELEMENT_NODE) current.data === node.data || (current.data = node.data);
    else if (node.nodeName !== "FORM" && !current.isEqualNode(node)) {
      for (const name of new Set([...current.getAttributeNames(), ...node.getAttributeNames()])) {
        if (name === "open") continue;
        if (!node.hasAttribute(name)) current.removeAttribute(name);
        else if (current.getAttribute(name) !== node.getAttribute(name)) current.setAttribute(name, node.getAttribute(name));
      }
      patch(current, node);
    }
  });
}

let isLost = false;

async function refresh() {
  try {
    const answer = await fetch(location.href, { headers: { "x-fragment": "1" } });
    if (!answer.ok) throw new Error(await answer.text());
    const page = document.createElement("template");
    page.innerHTML = await answer.text();
    patch(main, page.content);
    main.removeAttribute("aria-busy");
    document.title = `${main.querySelector("h1").firstChild.textContent.trim()} · gputrace`;
    if (isLost) say("");
    isLost = false;
  } catch (error) {
    isLost = true;
    const cause = error instanceof TypeError ? "Is `kubectl gputrace ui` still running?" : error.message;
    say(`This page is out of date, and tries again by itself. ${cause}`);
  }
}

async function failure(answer) {
  return new Error((await answer.json()).error);
}

document.addEventListener("change", ({ target }) => {
  if (target.id !== "by") return;
  for (const name of ["duration", "iterations"]) {
    const input = target.form.elements[name];
    input.disabled = input.parentElement.hidden = name !== target.value;
  }
});

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.id !== "trace") return;
  event.preventDefault();
  const output = form.querySelector("output");
  const body = new URLSearchParams(new FormData(form));
  // A double click must not trace twice.
  button.disabled = true;
  try {
    const answer = await fetch(`${form.action}/${button.value}`, { method: "POST", body });
    if (!answer.ok) throw await failure(answer);
    const { namespace, name, manifest } = await answer.json();
    if (button.value !== "manifest") location.assign(new URL(`traces/${namespace}/${name}`, document.baseURI));
    else output.replaceChildren(Object.assign(document.createElement("pre"), { textContent: manifest }));
  } catch (error) {
    output.replaceChildren(Object.assign(document.createElement("p"), { className: "notice bad", textContent: error.message }));
  }
  button.disabled = false;
  button.focus();
});

// Perfetto takes a trace by message once it answers PING, so the trace never leaves the browser.
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.open) return;
  const { origin, href } = new URL(document.body.dataset.perfetto);
  const viewer = window.open(href);
  if (!viewer) return say("The browser blocked Perfetto's window. Allow pop-ups for this page.");
  try {
    const answer = await fetch(target.dataset.open);
    if (!answer.ok) throw await failure(answer);
    const buffer = await answer.arrayBuffer();
    const done = new AbortController();
    const ping = setInterval(() => (viewer.closed ? done.abort() : viewer.postMessage("PING", "*")), 100);
    done.signal.addEventListener("abort", () => clearInterval(ping));
    window.addEventListener("message", (message) => {
      if (message.source !== viewer || message.origin !== origin || message.data !== "PONG") return;
      done.abort();
      viewer.postMessage({ perfetto: { buffer, title: target.dataset.title } }, origin);
    }, { signal: done.signal });
  } catch (error) {
    viewer.close();
    say(`The trace could not be opened. ${error.message}`);
  }
});

await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!document.hidden) await refresh();
}
