// Loading a model fetches all that its operators need. Of ONNX's node tests and our variants, this
// runs one for each set of operators, or with COMPNODE_TEST_CASES=all, every one.

import assert from "node:assert/strict";
import { test } from "node:test";
import { cases, operatorsOf } from "./onnx.js";
import { run, visit } from "./watched.js";

for (const locator of ["cpu", "webgpu"]) {
  test(`no operator has to block for a part on ${locator}`, async (t) => {
    const all = [...cases("nodes.tsv"), ...cases("variants.tsv")];
    const { page } = await visit(t);
    const [covered, faults] = [new Set(), []];
    for (const it of all) {
      const operators = operatorsOf(it);
      if (covered.has(operators) && process.env.COMPNODE_TEST_CASES !== "all") continue;
      // Each starts with no part loaded.
      await page.reload();
      const blocked = await page.evaluate(run, { locator, ...it });
      if (blocked) covered.add(operators);
      if (blocked?.length > 0) faults.push(`${it.model}: ${blocked}`);
    }
    t.diagnostic(`${covered.size} sets of operators`);
    assert.deepEqual(faults, []);
    assert.ok(covered.size >= 315, `only ${covered.size} sets of operators ran`);
  });
}
