// What a dry run has found, and the button that carries out just that.

import { post, segment } from "./api.js";
import { diff } from "./diff.js";
import { badge, card, figures, fill, h, mono, muted, notice, problem, sentence, table } from "./dom.js";
import { dropDrafts } from "./drafts.js";
import { count, counted, letterLink, orNull, stateBadge, textOf } from "./words.js";

const OPEN_EXAMPLES = 3;

export function dryRun(verb, order, answer) {
  const { letters, examples, warnings, obstacle } = answer;
  const isRedrive = order.action === "redrive";
  const title =
    examples.length < letters
      ? `${examples.length} of the ${counted(letters, "dead letter")}`
      : counted(letters, "dead letter");
  return [
    isRedrive && forecast(answer),
    warningList(warnings),
    examples.length > 0 && card(title, isRedrive ? previews(examples) : closings(examples)),
    obstacle && notice("bad", "It would be refused", sentence(obstacle)),
    !letters && notice("warn", "There is nothing to do", "No dead letter that matches can be acted on."),
    !obstacle && letters > 0 && confirmation(verb, order, answer),
  ];
}

export function warningList(warnings) {
  return warnings.map(({ problem, letters, examples }) => {
    const named = examples.map((id) => [" ", letterLink(id)]);
    return notice(
      "warn",
      [counted(letters, "dead letter"), ":", named, letters > examples.length && " …"],
      sentence(problem),
    );
  });
}

function forecast({ letters, changed, would_succeed, would_fail, unknown }) {
  const predicted = [
    [count(would_succeed), "would succeed", would_succeed ? "good" : "plain"],
    [count(would_fail), "would fail again", would_fail ? "bad" : "plain"],
  ];
  return figures([
    [`${count(changed)} of ${count(letters)}`, "get a new value"],
    ...(unknown < letters ? predicted : []),
    [count(unknown), "cannot be predicted"],
  ]);
}

function previews(examples) {
  const all = examples.map(preview);
  const more = h("details", {}, h("summary", {}, `${all.length - OPEN_EXAMPLES} more`), all.slice(OPEN_EXAMPLES));
  return [all.slice(0, OPEN_EXAMPLES), all.length > OPEN_EXAMPLES && more];
}

function preview(example) {
  const { id, topic, partition, prediction } = example;
  const [verdict, why] = {
    succeeds: [badge("good", "would succeed")],
    fails: [badge("bad", "would fail again"), `${prediction.class}, ${prediction.error_type}: ${prediction.message}`],
    unknown: [badge("plain", "not predicted"), `Not predicted, since ${prediction.cause}.`],
  }[prediction.outcome];
  const place = mono(topic, partition !== null && `:${partition}`);
  const head = h("div.heading", {}, letterLink(id), muted("→ ", place), h("div.buttons", {}, verdict));
  const [before, after] = ["before", "after"].map((name) => example[`${name}_json`] ?? textOf(example, name));
  return h("div.preview", {}, head, why && muted(why), diff(before, after));
}

function closings(examples) {
  const columns = [
    ["Letter", ({ id }) => letterLink(id), "tight"],
    ["State", ({ state }) => stateBadge(state), "tight"],
    ["Key", ({ original_key }) => h("div.mono.key", {}, orNull(original_key)), "tight"],
    ["Error", ({ error_type, error_message }) => [mono(error_type), " ", muted(error_message)], "clipped"],
  ];
  return table(columns, examples);
}

function confirmation(verb, order, { letters, would_fail, batch, snapshot }) {
  const trouble = h("div");
  const onclick = async () => {
    button.disabled = true;
    await post("/batches", { ...order, batch, snapshot }).then(
      () => {
        dropDrafts("selection", "repair");
        location.assign(`/batches/${segment(batch)}`);
      },
      (error) => fill(trouble, problem(error)),
    );
    button.disabled = false;
  };
  const label = `${verb} ${counted(letters, "dead letter")}${would_fail ? " anyway" : ""}`;
  const button = h(`button.${would_fail ? "danger" : "primary"}`, { id: "confirm", onclick }, label);
  const note = muted("Dead letters parked since this dry run are left alone.");
  return h("div.card.confirmation", {}, trouble, h("div.heading", {}, button, note));
}
