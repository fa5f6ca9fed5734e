import type { Threads } from "compnode";
import { button, element, form, labelled } from "../dom";
import type { Panel } from "../panel";
import { deviceCheck } from "../widgets/device-check";
import { Status } from "../widgets/status";
import "./devices.css";

/** The parameter of the address that holds the locator, so that it survives a reload. */
const PARAMETER = "on";
const DEFAULT = "auto";

function card(locator: string, ...lines: string[]): HTMLElement {
  return element(
    "span",
    {},
    element("code", {}, locator),
    ...lines.map((line) => element("small", {}, line)),
  );
}

const WHY_ONE_THREAD: Record<Threads["reason"], string> = {
  locator: "",
  "not-isolated": ", since this page's server does not send the headers for cross-origin isolation",
  "no-workers": ", since this page may not start workers",
  "no-shared-memory": ", since this browser would not share memory between threads",
};

function inWords({ count, reason }: Threads): string {
  return count > 1 ? `${count} threads` : `one thread${WHY_ONE_THREAD[reason]}`;
}

function remember(locator: string): void {
  const address = new URL(location.href);
  if (locator === DEFAULT) address.searchParams.delete(PARAMETER);
  else address.searchParams.set(PARAMETER, locator);
  history.replaceState(null, "", address);
}

export const devices: Panel = {
  id: "devices",
  title: "Devices",
  summary:
    "A locator names where the simulation, traces, search and chat run. The code is the same on each.",

  build(machine) {
    const { present, absent } = machine.devices;
    const status = new Status();
    const choose = (locator: string): void =>
      void machine.choose(locator).catch((error) => status.fail(error));

    const offered = [
      { locator: DEFAULT, about: "A hardware GPU, or else the CPU" },
      ...present.map(({ locator, name, api, isSoftware }) => ({
        locator,
        about: [name, !name.includes(api) && api, isSoftware && "software"]
          .filter(Boolean)
          .join(" · "),
      })),
    ];
    const choices = offered.map(({ locator, about }) =>
      button(card(locator, about), () => choose(locator), { class: "device", value: locator }),
    );
    // The other backends are never present in a browser.
    const missing = absent
      .filter(({ deviceType }) => deviceType === "wgpu")
      .map(({ deviceType, reason }) =>
        element("p", { class: "device absent" }, card(deviceType, reason)),
      );

    const typed = element("input", {
      required: true,
      spellcheck: "false",
      autocapitalize: "off",
      size: 10,
    });
    machine.follow(({ locator, device, threads }) => {
      for (const choice of choices) choice.ariaPressed = String(choice.value === locator);
      typed.value = locator;
      status.say(`Running on ${device}${threads ? `, with ${inWords(threads)}` : ""}.`);
      remember(locator);
    });

    machine
      .choose(new URLSearchParams(location.search).get(PARAMETER) ?? DEFAULT)
      .catch(async (error) => {
        await machine.choose(DEFAULT);
        status.fail(error);
      });

    const other = form(
      () => choose(typed.value),
      { class: "row" },
      labelled("Locator", typed),
      element("button", {}, "Use"),
    );
    return [
      element("div", { class: "devices" }, ...choices, ...missing, other),
      status.element,
      deviceCheck(machine),
    ];
  },
};
