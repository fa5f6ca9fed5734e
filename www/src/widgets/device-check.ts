import { Background } from "../background";
import { button, element } from "../dom";
import type { Machine } from "../machine";
import type { CheckApi } from "../workers/check";
import CheckWorker from "../workers/check?worker";
import { Status } from "./status";
import "./device-check.css";

/** Runs `node.check()` on the chosen device, and shows its report as text for a bug. */
export function deviceCheck(machine: Machine): HTMLElement {
  const status = new Status();
  const report = element("textarea", { "aria-label": "Report", readonly: true, wrap: "off" });
  const toggle = button("Check this device", () => (end ? stop() : void check()));
  const copy = button("Copy the report", () => void copyReport());
  let device = "";
  /** Ends the check that is running. */
  let end: (() => void) | undefined;

  function show(text: string): void {
    report.value = text;
    report.hidden = copy.hidden = !text;
  }

  function stop(): void {
    end?.();
    status.say("The check was stopped.");
  }

  function fail(error: unknown): void {
    end?.();
    status.fail(error);
  }

  async function check(): Promise<void> {
    const checked = device;
    const worker = new Background<CheckApi>(CheckWorker, fail);
    const unhush = machine.hush();
    end = () => {
      end = undefined;
      worker.stop();
      unhush();
      toggle.textContent = "Check this device";
    };
    toggle.textContent = "Stop the check";
    show("");
    status.busy(`Checking ${checked} against the CPU. This can take a minute…`);
    try {
      const { text, hasPassed } = await worker.api.check(checked);
      end();
      show(`${text}\n\n${navigator.userAgent}\n`);
      if (hasPassed) status.say(`${checked} passed the check.`);
      else status.fail(`${checked} failed the check. Please copy the report into a bug.`);
    } catch (error) {
      fail(error);
    }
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
    element("div", { class: "row" }, toggle, copy, status.element),
    report,
  );
}
