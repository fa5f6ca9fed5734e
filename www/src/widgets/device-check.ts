import { button, element } from "../dom";
import type { Machine } from "../machine";
import { Task } from "../task";
import type { CheckApi } from "../workers/check";
import CheckWorker from "../workers/check?worker";
import "./device-check.css";

/** Runs `node.check()` on the chosen device, and shows its report as text for a bug. */
export function deviceCheck(machine: Machine): HTMLElement {
  const task = new Task<CheckApi>(machine, CheckWorker);
  const { status } = task;
  const report = element("textarea", { "aria-label": "Report", readonly: true, wrap: "off" });
  const start = button("Check this device", () => check(device));
  const copy = button("Copy the report", () => void copyReport());
  let device = "";

  function show(text: string): void {
    report.value = text;
    report.hidden = copy.hidden = !text;
  }

  function check(on: string): void {
    show("");
    status.busy(`Checking ${on}. This can take a minute…`);
    task.start(async (api) => {
      const { text, hasPassed } = await api.check(on);
      show(`${text}\n\n${navigator.userAgent}\n`);
      if (hasPassed) status.say(`${on} passed the check.`);
      else status.fail(`${on} failed the check. Please copy the report into a bug.`);
    });
  }

  async function copyReport(): Promise<void> {
    try {
      await navigator.clipboard.writeText(report.value);
      status.say("Copied.");
    } catch {
      // A page that is not served securely has no clipboard.
      report.select();
      status.say("The browser would not copy the report. It is selected, so copy it from there.");
    }
  }

  show("");
  machine.follow((choice) => (device = choice.device));
  return element(
    "div",
    { class: "stack device-check" },
    element("div", { class: "row centred" }, start, task.stopButton, copy, status.element),
    report,
  );
}
