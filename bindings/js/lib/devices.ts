// What concerns all nodes: finding devices, resolving locators, and shutting down.

import * as check from "./check.js";
import type { Axes } from "./geometry.js";
import { CompNode } from "./node.js";
import { load, loadWith } from "./runtime.js";

/** The word that starts a locator. Only `cpu`, `multithread` and `wgpu` exist in JavaScript. */
export type DeviceType =
  "xpu" | "gpu" | "cpu" | "multithread" | "rocm" | "cambricon" | "atlas" | "wgpu";

/** A device that is present. What it does not tell is `undefined`; a browser tells little. */
export interface DeviceInfo {
  /** The locator that uses all of it. */
  readonly locator: string;
  /** The name that its driver gives it. */
  readonly name: string;
  /** What drives it, such as `WebGPU`. */
  readonly api: string;
  /** Whether it is a GPU emulated on the CPU. */
  readonly isSoftware: boolean;
  /** `CPU`, or the kind, number and name of a GPU. */
  readonly label: string;
  /** Its total memory in bytes. */
  readonly memory: number | undefined;
  /** The size of a subgroup, where that is the same for every kernel. */
  readonly warpSize: number | undefined;
  /** The most workgroups in a dispatch, along each axis. */
  readonly maxGrid: Axes | undefined;
  /** The most invocations in a workgroup, along each axis. */
  readonly maxBlock: Axes | undefined;
  /** The most invocations in a workgroup, in all. */
  readonly maxBlockThreads: number | undefined;
  /** Whether it shares one address space with the host. */
  readonly unifiedAddressing: boolean | undefined;
  /** Names the hardware, whatever its number is. */
  readonly hardwareId: string | undefined;
}

/** A backend that has no device here. */
export interface AbsentBackend {
  /** The type of device that it would serve. */
  readonly deviceType: DeviceType;
  /** What is missing. */
  readonly reason: string;
}

/** What {@link devices} found. */
export interface Devices {
  /** The devices that can be loaded, the CPU first. */
  readonly present: readonly DeviceInfo[];
  /** The backends without any. */
  readonly absent: readonly AbsentBackend[];
}

/** The parts of a locator. */
export interface Locator {
  /** The kind of device. */
  readonly deviceType: DeviceType;
  /** The device's number. It is negative where the locator names none, as in `xpu` or `cpu:default`. */
  readonly device: number;
  /** The stream's number; for `multithread`, the number of threads. */
  readonly stream: number;
}

/** The two locators of a node. */
export interface Resolution {
  /** What was asked for, in the strict grammar. */
  readonly logical: string;
  /** Where it leads, after `xpu`, device maps and fallback. */
  readonly physical: string;
}

/** Lists every device, and says why each backend without one has none. */
export async function devices(): Promise<Devices> {
  return (await (await load()).devices()) as Devices;
}

/** The number of devices of a type. */
export async function deviceCount(deviceType: DeviceType): Promise<number> {
  return await (await load()).deviceCount(check.text("a device type", deviceType));
}

/** The locators of a list such as `0:CPU-1 1:WGPU-0`, whose devices must be present. */
export async function parseDeviceList(list: string): Promise<string[]> {
  return await (await loadWith("extras")).parseDeviceList(check.text("a device list", list));
}

/** The list of the devices that some locators are on, which {@link parseDeviceList} reads. */
export async function formatDeviceList(locators: readonly string[]): Promise<string> {
  return (await loadWith("extras")).formatDeviceList(
    check.list("the locators", locators, check.text),
  );
}

/** Splits a locator in the strict grammar, such as `wgpu0:1`, into its parts. */
export async function parseLocator(locator: string): Promise<Locator> {
  return (await load()).parseLocator(check.text("a locator", locator)) as Locator;
}

/** Works out what {@link CompNode.load} would load. The device need not be present. */
export async function resolve(locator: string): Promise<Resolution> {
  return (await (await load()).resolve(check.text("a locator", locator))) as Resolution;
}

/** Every node that is loaded and usable. */
export async function loadedNodes(): Promise<CompNode[]> {
  return (await load()).loadedNodes().map((node) => CompNode.wrap(node));
}

/** Waits for every loaded node, and rejects with the first failure. */
export async function syncAll(): Promise<void> {
  await (await load()).syncAll();
}

/**
 * Waits for all queued work, and shuts every node down. The old nodes, and all that was made on
 * them, then throw a `FinalizedError`. Nodes can be loaded again.
 */
export async function finalize(): Promise<void> {
  await (await load()).finalize();
}
