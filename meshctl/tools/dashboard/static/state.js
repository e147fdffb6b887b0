// All that the page shows: what the server last said, and what the user chose.

const SILENCE_MS = 15000;
const TOPICS = ["about", "mesh", "problems", "traffic", "sync"];
// These are kept in the address, so that a reload or a link shows the same. A trace may hold a token, and is not.
const CHOICES = { view: "graph", namespace: "", search: "", focus: "", selected: "" };
const NOTHING_LIVE = { problems: [], traffic: null, sync: null };

export const state = {
  ...CHOICES,
  ...NOTHING_LIVE,
  about: null,
  mesh: null,
  lostAt: null,
  isTracing: false,
  trace: null,
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);

export function change(changes) {
  Object.assign(state, changes);
  if (Object.keys(changes).some((name) => name in CHOICES)) {
    const chosen = Object.keys(CHOICES).filter((name) => state[name] !== CHOICES[name]);
    const hash = new URLSearchParams(chosen.map((name) => [name, state[name]])).toString();
    history.replaceState(null, "", hash ? `#${hash}` : location.pathname);
  }
  for (const listener of listeners) listener(changes);
}

function readAddress() {
  const written = new URLSearchParams(location.hash.slice(1));
  const chosen = Object.fromEntries(Object.keys(CHOICES).map((name) => [name, written.get(name) ?? CHOICES[name]]));
  change(["proxies", "diagnostics"].includes(chosen.view) ? chosen : { ...chosen, view: "graph" });
}

let events, watchdog, heardAt;

/** A hidden page does not listen, so that nobody polls the proxies for it. */
function connect() {
  events?.close();
  clearTimeout(watchdog);
  if (document.hidden) return change(NOTHING_LIVE);
  heardAt ??= new Date();
  events = new EventSource("api/events");
  for (const topic of [...TOPICS, "heartbeat"]) {
    events.addEventListener(topic, ({ data }) => {
      heardAt = new Date();
      retryIn(SILENCE_MS);
      if (topic !== "heartbeat") receive(topic, JSON.parse(data));
    });
  }
  events.onerror = () => {
    events.close();
    change({ ...NOTHING_LIVE, lostAt: heardAt });
    retryIn(1000);
  };
  retryIn(SILENCE_MS);
}

function retryIn(milliseconds) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    change({ ...NOTHING_LIVE, lostAt: heardAt });
    connect();
  }, milliseconds);
}

function receive(topic, content) {
  const takesNamespace = topic === "about" && !state.about && !location.hash && content.namespace;
  change({ [topic]: content, lostAt: null, ...(takesNamespace && { namespace: content.namespace }) });
}

export function start() {
  addEventListener("hashchange", readAddress);
  document.addEventListener("visibilitychange", connect);
  readAddress();
  connect();
}
