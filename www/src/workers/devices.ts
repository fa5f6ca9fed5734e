import { expose } from "comlink";
import { CompNode, type Devices, devices, type Threads } from "compnode";

const api = {
  /** With locators as people type them. The first device is always the CPU. */
  async list(): Promise<Devices> {
    const { present, absent } = await devices();
    const short = present.map((it, index) => ({
      ...it,
      locator: index === 0 ? "cpu" : it.locator.replace(/:0$/, ""),
    }));
    return { present: short, absent };
  },

  /** Loads the node, since a locator can resolve to a device that is absent. */
  async resolve(locator: string): Promise<{ device: string; threads: Threads | undefined }> {
    const { locator: device, threads } = await CompNode.load(locator);
    return { device, threads };
  },
};

export type DevicesApi = typeof api;
expose(api);
