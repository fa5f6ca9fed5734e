import { CompNode, DeviceTensor, Sequence } from "compnode";

/** Gives a function that tells a node's bytes in use, and how often a cache has left it so far. */
export function meter(locator) {
  let copies = 0;
  const { toHost } = DeviceTensor.prototype;
  DeviceTensor.prototype.toHost = function () {
    // In these models, only a cache has four dimensions.
    if (this.shape.length === 4) copies++;
    return toHost.call(this);
  };
  const { run } = Sequence.prototype;
  Sequence.prototype.run = function (inputs) {
    copies += this.outputNames.filter((name) => name.startsWith("present")).length;
    return run.call(this, inputs);
  };

  return async () => {
    const node = await CompNode.load(locator);
    await node.sync();
    return { bytes: node.memoryStatus().used, copies };
  };
}
