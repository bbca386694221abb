// Mirrors the visitor's edits in sessionStorage, which belongs to one tab and so never reaches the
// next student at a shared computer. A page that the server does not know gets them back first.

const KEY = "autograd-explorer-drafts-1";
const MAX_CHARACTERS = 1_500_000; // so that they fit in one message to a hosted server

function read() {
  try {
    return { drafts: {}, ...JSON.parse(sessionStorage.getItem(KEY)) };
  } catch {
    return { drafts: {} };
  }
}

function withoutHistory(key, value) {
  return Array.isArray(value) ? [] : value;
}

function holds(draft, text) {
  return [draft, ...(draft?.past ?? []), ...(draft?.future ?? [])].some((version) => version?.text === text);
}

function write(changes, link) {
  const { drafts } = read();
  for (const [name, draft] of Object.entries(changes)) {
    if (draft === null) delete drafts[name];
    else drafts[name] = draft;
  }
  let kept = JSON.stringify({ drafts, link });
  if (kept.length >= MAX_CHARACTERS) kept = JSON.stringify({ drafts, link }, withoutHistory);
  try {
    if (kept.length < MAX_CHARACTERS) sessionStorage.setItem(KEY, kept);
  } catch {
    // Storage is full or forbidden; the server still has the text.
  }
}

// Streamlit reconnects without rerunning, so a restarted server would swallow the next click.
function onReconnect(act) {
  const app = document.querySelector("[data-test-connection-state]");
  if (!app) return;
  const look = () => app.dataset.testConnectionState === "CONNECTED" && act();
  new MutationObserver(look).observe(app, { attributeFilter: ["data-test-connection-state"] });
}

export default function ({ data, setStateValue }) {
  const memory = (window.explorerDrafts ??= {});
  if (!memory.rerun) onReconnect(() => memory.rerun());
  memory.rerun = () => setStateValue("found", { reconnected: Date.now() });
  if (memory.page !== data.page) {
    const found = read();
    Object.assign(memory, { page: data.page, typed: null, waiting: Object.keys(found.drafts).length > 0 });
    if (memory.waiting) setStateValue("found", { ...found, page: data.page });
  }
  if (memory.waiting) {
    if (!data.restored) return;
    memory.waiting = false;
    setStateValue("found", null); // or every message would carry the drafts
  }

  // An action has replaced the editor, perhaps before the server heard of its last typing.
  if (memory.typed && memory.typed.editor !== data.editor) {
    const { preset, text } = memory.typed;
    memory.typed = null;
    if (!holds(data.drafts[preset], text)) setStateValue("late", { page: data.page, preset, text });
  }

  // The editor may be ahead of the server, by a moment's typing or by an outage.
  const withTyping = () => ({ [data.open]: { ...data.drafts[data.open], text: memory.typed.text } });
  write({ ...data.drafts, ...(memory.typed && withTyping()) }, data.link);
  const onTyping = ({ detail: [text] }) => {
    memory.typed = { editor: data.editor, preset: data.open, text };
    write(withTyping(), data.link);
  };
  memory.listening?.abort();
  window.addEventListener("explorer:typed", onTyping, (memory.listening = new AbortController()));
}
