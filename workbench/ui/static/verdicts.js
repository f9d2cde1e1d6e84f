// The three verdicts of a check, and their counts (see outcomes.py).

import { fill, h } from "./dom.js";

const LOOKS = { right: ["wb-right", "✓ "], wrong: ["wb-wrong", "✗ "] };

/** Green for "right", red for "wrong", and grey for anything else. */
export function chip(verdict, text) {
  const [look, sign] = LOOKS[verdict] ?? ["wb-unchecked", ""];
  return h(`span.wb-verdict.${look}`, sign, text);
}

/** The count of right steps is green only if that is all of them. */
export function showVerdicts(element, { ok, right, wrong, not_checked, reasons, inputs }) {
  element.hidden = !reasons;
  if (!reasons) return fill(element);
  const counted = (count, what) => `${count.toLocaleString()} ${what}`;
  const causes = reasons.map(([why, count]) => (reasons.length > 1 ? `${why} (${count})` : why));
  const notes = [
    causes.length && `Reason: ${causes.join("; ")}.`,
    inputs && `${causes.length ? "The checks ran" : "Checked"} on ${inputs}.`,
  ].filter(Boolean);
  return fill(element, [
    chip(ok ? "right" : "", counted(right, "right")),
    chip(wrong ? "wrong" : "", counted(wrong, "wrong")),
    chip("", counted(not_checked, "not checked")),
    h("span.wb-muted.wb-reasons", { title: notes.join("\n") }, notes.join(" ")),
  ]);
}
