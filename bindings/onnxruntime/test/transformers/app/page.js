import { meter } from "./meter.js";
import { perform } from "./tasks.js";

const folder = "/models/";
const read = async (file) => (await fetch(folder + file)).arrayBuffer();

globalThis.perform = (job) =>
  perform(job, { folder, read, measure: meter(job.device === "webgpu" ? "webgpu" : "cpu") });
