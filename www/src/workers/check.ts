import { expose } from "comlink";
import { type CheckReport, CompNode } from "compnode";

const api = {
  async check(device: string): Promise<CheckReport> {
    return (await CompNode.load(device)).check();
  },
};

export type CheckApi = typeof api;
expose(api);
