// Builds the pages. A string only ever becomes a text node, so nothing in a record can become markup.

// Control characters, and those that reorder what follows them.
const UNSEEN = /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu;

const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
const isShown = (part) => part !== null && part !== undefined && part !== false;

function nodes(children) {
  const parts = children.flat(Number.POSITIVE_INFINITY).filter(isShown);
  return parts.map((part) => (part instanceof Node ? part : String(part).replace(UNSEEN, escaped)));
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isShown(value))) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

// `tag` may have classes, as in "span.badge.good".
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return filled(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

// A parameter may be a list. Those with no value are left out.
export function url(path, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const query = new URLSearchParams(pairs.filter(([, value]) => isShown(value) && value !== "")).toString();
  return query ? `${path}?${query.replaceAll("%3A", ":")}` : path;
}

export const link = (href, ...children) => h("a", { href }, children);
export const mono = (...children) => h("span.mono", {}, children);
export const muted = (...children) => h("span.muted", {}, children);
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);
export const empty = (headline, ...advice) => h("div.empty", {}, h("strong", {}, headline), h("p", {}, advice));
export const loading = () => h("div.loading", { role: "status" }, "Reading from Kafka…");
export const problem = (error) => notice("bad", null, sentence(error.message));

export function heading(title, ...beside) {
  document.title = `${title} · nixie`;
  return h("div.heading", {}, h("h1", {}, title), beside);
}

export function card(title, ...children) {
  return h("section.card", {}, title && h("h2", {}, title), children);
}

export function notice(tone, headline, ...children) {
  const role = tone === "bad" ? "alert" : null;
  return h(`div.notice.${tone}`, { role }, headline && h("strong", {}, headline), h("div", {}, children));
}

// One of nixie's own messages, which put names and commands in backticks. Only a plain first word gets a capital.
export function sentence(text) {
  const parts = text.replace(/^(?!nixie|jq)[a-z](?=[a-z]*(,? |$))/, (first) => first.toUpperCase()).split("`");
  return parts.map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

// A column is [head, the cell of a row, its classes]. On a phone each cell shows its own head.
export function table(columns, rows, keyOf = () => null) {
  const head = columns.map(([head, , classes]) => h(classes?.includes("number") ? "th.number" : "th", {}, head));
  const cell = (row, [head, content, classes]) => {
    const [label, parts] = [typeof head === "string" && head, nodes([content(row)])];
    return h(classes ? `td.${classes}` : "td", { "data-label": label }, parts.length > 0 && h("div", {}, parts));
  };
  const line = (row) =>
    h(
      "tr",
      { "data-key": keyOf(row) },
      columns.map((column) => cell(row, column)),
    );
  return h("div.scrolls", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows.map(line))));
}

// Pairs of a name and a value. Those with no value are left out.
export function facts(pairs) {
  const known = pairs.filter(([, value]) => isShown(value) && value !== "");
  return h(
    "dl",
    {},
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

// A figure is [its number, its name, its tone, where it leads].
export function figures(all) {
  const figure = ([number, name, tone, href]) =>
    h(`${href ? "a" : "div"}.figure.${tone ?? "plain"}`, { href }, h("b", {}, number), name);
  return h("div.figures", {}, all.map(figure));
}

export function reasonField(required) {
  return h("label", {}, "Reason, for the audit", h("input", { name: "reason", required, maxlength: 1024 }));
}

// Asks first, and stays open with the cause if `act` fails.
export function confirmed({ title, text, verb, field, act }) {
  const trouble = h("div");
  const submit = h("button.primary", { type: "submit" }, verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    await act(new FormData(event.target)).then(
      () => dialog.close(),
      (error) => fill(trouble, problem(error)),
    );
    submit.disabled = false;
  };
  const buttons = h("div.buttons", {}, cancel, submit);
  const form = h("form", { onsubmit }, h("h2", {}, title), h("p", {}, text), field, trouble, buttons);
  const dialog = h("dialog", { onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

// What only an operator may press. It is a link if it has `href`.
export function control(session, label, attributes, tone = "plain") {
  if (!session.may_act) return h("button", { disabled: true, title: "This token can only read." }, label);
  return attributes.href ? h(`a.button.${tone}`, attributes, label) : h(`button.${tone}`, attributes, label);
}
