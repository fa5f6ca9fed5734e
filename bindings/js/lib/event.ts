import type * as raw from "#raw";
import * as check from "./check.js";
import { Handle } from "./handle.js";
import type { CompNode } from "./node.js";

/** The settings of {@link CompNode.createEvent}. */
export interface EventOptions {
  /** Whether the event can measure time, with {@link DeviceEvent.elapsedUntil}. */
  timing?: boolean | undefined;
}

/**
 * A point in one node's queue, which can be waited for and timed.
 *
 * ```js
 * using start = node.createEvent({ timing: true });
 * using end = node.createEvent({ timing: true });
 * start.record();
 * using zeroed = node.alloc(1 << 20);
 * end.record();
 * await end.hostWait();
 * console.log(`${start.elapsedUntil(end)} ms`);
 * ```
 */
export class DeviceEvent extends Handle {
  /** @internal */
  static override readonly name = "DeviceEvent";
  /** The node whose queue the event marks. */
  readonly node: CompNode;

  /** @internal */
  constructor(node: CompNode, event: raw.Event) {
    super("event", event);
    this.node = node;
  }

  /** Places the event after the work queued so far, superseding its earlier place. */
  record(): void {
    this.raw.record();
  }

  /** Whether the node has reached the event. Throws if it was never recorded, or was reached with a failure. */
  finished(): boolean {
    return this.raw.finished();
  }

  /** Resolves when the node reaches the event's current place. */
  async hostWait(): Promise<void> {
    await this.raw.hostWait();
  }

  /** Holds back the work queued on `node` from now on, until the event's current place is reached. */
  deviceWaitBy(node: CompNode): void {
    this.raw.deviceWaitBy(check.instance<CompNode>("the node", node, this.node.constructor).raw);
  }

  /** The milliseconds from this event to `end`. Both must be finished timing events of one node. */
  elapsedUntil(end: DeviceEvent): number {
    return this.raw.elapsedUntil(check.instance("the end", end, DeviceEvent).raw);
  }

  /** @internal */
  get raw(): raw.Event {
    return this.held as raw.Event;
  }
}
