// Settings for nodes that are loaded afterwards. Each setter resolves to the value that it replaced.

import * as check from "./check.js";
import type { DeviceType } from "./devices.js";
import { load } from "./runtime.js";

/** Fixes the type that `xpu` and `auto` stand for. By default it is the best one present. */
export async function setXpuType(
  deviceType: DeviceType | undefined,
): Promise<DeviceType | undefined> {
  const checked = deviceType === undefined ? deviceType : check.text("a device type", deviceType);
  return (await load()).setXpuType(checked) as DeviceType | undefined;
}

/** Sends the logical device `from` to the physical device `to`, or removes the mapping. */
export async function setDeviceMap(
  deviceType: DeviceType,
  from: number,
  to: number | undefined,
): Promise<number | undefined> {
  const target = to === undefined ? to : check.integer("a device", to);
  return (await load()).setDeviceMap(
    check.text("a device type", deviceType),
    check.integer("a device", from),
    target,
  );
}

/** Whether the console also gets what a graph's `log_level` asks for. Warnings always go there. */
export async function setLogging(enabled: boolean): Promise<boolean> {
  return (await load()).setLogging(check.flag("the setting", enabled));
}

/** Whether `gpuN` means the hardware adapter `wgpuN`. On by default. */
export async function setGpuFallback(enabled: boolean): Promise<boolean> {
  return (await load()).setGpuFallback(check.flag("the setting", enabled));
}

/**
 * Whether a software adapter counts as hardware for `xpu`, `auto` and `gpuN`. Off by default:
 * such an adapter is far slower than the CPU backend. `wgpuN` reaches it either way.
 */
export async function setAllowSoftwareAdapters(allowed: boolean): Promise<boolean> {
  return (await load()).setAllowSoftwareAdapters(check.flag("the setting", allowed));
}

const AUTOTUNINGS = ["never", "on-hardware", "always"] as const;

/**
 * Where sequences that are compiled from now on choose a GPU's kernels by timing them. By default
 * that is on all but software adapters. With "never", the same inputs always give the same bits.
 */
export async function setAutotuning(
  where: "never" | "on-hardware" | "always",
): Promise<"never" | "on-hardware" | "always"> {
  const index = AUTOTUNINGS.indexOf(check.oneOf("the setting", where, AUTOTUNINGS));
  return AUTOTUNINGS[(await load()).setAutotuning(index)!]!;
}
