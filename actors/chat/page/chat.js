// The page. All that users have written enters it as text, never as markup.

const MAX_LINES = 500;
const MAX_ROOMS = 12;
const [side, rooms, members, lines, say, go, hello, menu, status] =
  ["side", "rooms", "members", "lines", "say", "go", "hello", "menu", "status"].map((id) => document.getElementById(id));

/** What is typed for a name or a room, as the server takes it. */
const tidy = (text) => [...(text ?? "").replace(/\p{Cc}/gu, " ").trim()].slice(0, 60).join("");

let name = tidy(new URLSearchParams(location.search).get("name") ?? sessionStorage.name ?? localStorage.name);
let room, socket, retry, last;
let failures = 0;
/** Whether the list follows new lines. */
let isAtEnd = true;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function enter() {
  room = tidy(new URLSearchParams(location.search).get("room")) || "lobby";
  document.title = `${room} · waspnest chat`;
  document.getElementById("room").textContent = room;
  const known = JSON.parse(localStorage.rooms ?? '["lobby"]');
  const listed = (known.includes(room) ? known : [...known, room]).slice(-MAX_ROOMS);
  localStorage.rooms = JSON.stringify(listed);
  const link = (to) => make("a", { href: `?${new URLSearchParams({ room: to })}`, ariaCurrent: to === room ? "page" : null }, to);
  rooms.replaceChildren(...listed.map((to) => make("li", {}, link(to))));
  lines.replaceChildren();
  [last, failures, isAtEnd] = [undefined, 0, true];
  showMenu(false);
  if (name) {
    sessionStorage.name = name;
    connect();
  } else {
    hello.showModal();
  }
}

function connect() {
  clearTimeout(retry);
  socket?.close();
  showAway(failures ? "Reconnecting…" : "Connecting…");
  const url = new URL(`ws?${new URLSearchParams({ room, name, events: "" })}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const mine = (socket = new WebSocket(url));
  mine.onmessage = (message) => mine === socket && take(JSON.parse(message.data));
  mine.onclose = () => {
    if (mine !== socket) return;
    showAway("Reconnecting…");
    // The chance keeps all pages from coming back at once.
    retry = setTimeout(connect, Math.min(250 * 2 ** failures++, 5000) * (0.5 + Math.random()));
  };
}

function take(event) {
  if (event.present) return showPresent(event.present);
  event.lines.forEach(showLine);
  requestAnimationFrame(follow);
}

function showPresent({ count, names }) {
  names.sort((a, b) => a.localeCompare(b));
  members.replaceChildren(...names.map((who) => make("li", {}, make("bdi", {}, who), who === name ? " (you)" : "")));
  if (count > names.length) members.append(make("li", {}, `and ${count - names.length} more`));
  Object.assign(status, { textContent: `${count} here`, className: "" });
  say.querySelector("button").disabled = false;
  failures = 0;
}

function showAway(text) {
  Object.assign(status, { textContent: text, className: "away" });
  say.querySelector("button").disabled = true;
  members.replaceChildren();
}

function showLine(line) {
  if (document.getElementById(`line-${line.id}`)) return;
  const item = make("li", { id: `line-${line.id}`, className: line.name === name ? "own" : "" });
  if (last?.name !== line.name || line.time - last.time > 5 * 60_000) {
    const when = new Date(line.time);
    const dateStyle = when.toDateString() === new Date().toDateString() ? undefined : "medium";
    const time = make("time", { dateTime: when.toISOString() }, when.toLocaleString([], { dateStyle, timeStyle: "short" }));
    item.append(make("p", { className: "by" }, make("bdi", { className: "name" }, line.name), time));
    item.style.setProperty("--hue", [...line.name].reduce((hue, c) => (hue * 31 + c.codePointAt(0)) % 360, 0));
  }
  item.append(make("p", { className: "text", dir: "auto" }, line.text));
  lines.append(item);
  if (lines.children.length > MAX_LINES) lines.firstChild.remove();
  isAtEnd ||= line.name === name;
  last = line;
}

function follow() {
  if (isAtEnd) lines.scrollTop = lines.scrollHeight;
}

function showMenu(isOpen) {
  document.body.classList.toggle("open", isOpen);
  menu.ariaExpanded = isOpen;
}

function visit(to) {
  history.pushState(null, "", `?${new URLSearchParams({ room: to })}`);
  enter();
}

function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const input = form.querySelector("input");
    if (input.value.trim() && act(input.value) !== false) input.value = "";
  });
}

// While the page is away, what was typed stays in its field.
onSubmit(say, (text) => socket?.readyState === WebSocket.OPEN && socket.send(text));
onSubmit(go, (to) => visit(tidy(to)));
onSubmit(hello, (typed) => {
  localStorage.name = name = tidy(typed);
  hello.close();
  visit(room);
  say.querySelector("input").focus();
});
hello.addEventListener("close", () => name || hello.showModal());
rooms.addEventListener("click", (event) => {
  if (!event.target.href || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  visit(event.target.textContent);
});
side.querySelector("#rename").addEventListener("click", () => {
  hello.querySelector("input").value = name;
  hello.showModal();
});
menu.addEventListener("click", () => showMenu(true));
document.getElementById("shade").addEventListener("click", () => showMenu(false));
// Only scrolling up leaves the end. A list that grows, or shrinks for a phone's keyboard, does not.
let lastTop = 0;
lines.addEventListener("scroll", () => {
  isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 60 || (isAtEnd && lines.scrollTop >= lastTop);
  lastTop = lines.scrollTop;
});
new ResizeObserver(follow).observe(lines);
addEventListener("popstate", enter);
addEventListener("online", () => name && socket?.readyState !== WebSocket.OPEN && connect());
enter();
