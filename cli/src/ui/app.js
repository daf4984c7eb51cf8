// Keeps <main> current, sends the trace form, starts downloads, and hands traces to Perfetto.

const REFRESH_MS = 2000;
const PERFETTO_TIMEOUT_MS = 60_000;
const SERVER_GONE = "Is `kubectl gputrace ui` still running?";
const main = document.querySelector("main");
const banner = document.getElementById("banner");

function say(text, tone = "bad") {
  banner.className = `notice ${tone}`;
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
    const cause = error instanceof TypeError ? SERVER_GONE : error.message;
    say(`This page is out of date, and tries again by itself. ${cause}`);
  }
}

// Fetches from the JSON routes, and throws their errors.
async function call(url, options) {
  const answer = await fetch(url, options).catch(() => Promise.reject(new Error(SERVER_GONE)));
  if (!answer.ok) throw new Error((await answer.json()).error);
  return answer;
}

document.addEventListener("change", ({ target }) => {
  if (target.id !== "by") return;
  for (const name of ["duration", "iterations"]) {
    const input = target.form.elements[name];
    input.disabled = input.parentElement.hidden = name !== target.value;
  }
});

let isSending = false;

// After a request is made, the form stays blocked until the page has changed: a double click must not trace twice.
function setSending(form, value) {
  isSending = value;
  form.setAttribute("aria-busy", value);
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function copyButton(text) {
  const button = element("button", { type: "button", textContent: "Copy" });
  button.addEventListener("click", () =>
    navigator.clipboard.writeText(text).then(
      () => (button.textContent = "Copied"),
      () => say("The browser does not let this page copy. Select the text, and copy it yourself."),
    ),
  );
  return button;
}

// After an edit, a manifest or an error is no longer that of the fields.
for (const type of ["input", "change"]) {
  document.addEventListener(type, ({ target }) => target.form?.querySelector("output")?.replaceChildren());
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.id !== "trace") return;
  event.preventDefault();
  if (isSending) return;
  const output = form.querySelector("output");
  const fields = () => new URLSearchParams(new FormData(form));
  const body = fields();
  setSending(form, true);
  try {
    const answer = await call(`${form.action}/${button.value}`, { method: "POST", body });
    const { namespace, name, manifest } = await answer.json();
    if (button.value !== "manifest") return location.assign(new URL(`traces/${namespace}/${name}`, document.baseURI));
    if (`${body}` === `${fields()}`) output.replaceChildren(element("pre", { textContent: manifest }), copyButton(manifest));
  } catch (error) {
    output.replaceChildren(element("p", { className: "notice bad", textContent: error.message }));
  }
  setSending(form, false);
});

// The Back button may bring the page back as it was left.
window.addEventListener("pageshow", () => {
  const form = document.getElementById("trace");
  if (form) setSending(form, false);
});

// A link's own download would fail in silence, so the server first prepares it.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[download]");
  if (!link) return;
  event.preventDefault();
  say("Preparing the download. Stay on this page until it begins.", "");
  try {
    const { url } = await (await call(link.href, { headers: { "x-prepare": "1" } })).json();
    element("a", { href: url, download: "" }).click();
    say("");
  } catch (error) {
    say(`The download failed. ${error.message}`);
  }
});

// Resolves when Perfetto's page has answered a PING.
function untilReady(viewer, origin) {
  const done = new AbortController();
  const ready = new Promise((resolve, reject) => {
    const deadline = Date.now() + PERFETTO_TIMEOUT_MS;
    const ping = setInterval(() => {
      if (viewer.closed) reject(new Error("Perfetto's window was closed."));
      else if (Date.now() > deadline) reject(new Error(`${origin} does not answer. Download the trace, or name another Perfetto with --perfetto-url.`));
      else viewer.postMessage("PING", "*");
    }, 100);
    done.signal.addEventListener("abort", () => clearInterval(ping));
    window.addEventListener("message", (message) => {
      if (message.source === viewer && message.origin === origin && message.data === "PONG") resolve();
    }, { signal: done.signal });
  });
  return ready.finally(() => done.abort());
}

// Perfetto takes a trace by message, so the trace never leaves the browser.
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.open) return;
  const { origin, href } = new URL(document.body.dataset.perfetto);
  const viewer = window.open(href);
  if (!viewer) return say("The browser blocked Perfetto's window. Allow pop-ups for this page.");
  try {
    const buffer = await (await call(target.dataset.open)).arrayBuffer();
    await untilReady(viewer, origin);
    viewer.postMessage({ perfetto: { buffer, title: target.dataset.title } }, origin);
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
