// Does a job with a function of tasks.js, and prints the result: JOB FOLDER.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import * as tasks from "./tasks.js";

const [json, folder] = process.argv.slice(2);
const job = JSON.parse(json);
const read = async (file) => new Uint8Array(await readFile(join(folder, file))).buffer;
const measure = job.repeats && (await import("./meter.js")).meter("cpu");
console.log(JSON.stringify(await tasks[job.call ?? "perform"](job, { folder, read, measure })));
