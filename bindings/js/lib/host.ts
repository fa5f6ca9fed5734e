// What the JavaScript host offers: Node's modules, or a browser's blocking download.

interface NodeWorker {
  once(event: "error" | "message", listener: (value: unknown) => void): this;
  postMessage(message: unknown): void;
  unref(): void;
}

interface NodeModules {
  "node:fs/promises": {
    readFile(file: string | URL): Promise<Uint8Array>;
    open(file: string | URL): Promise<{
      read(to: Uint8Array): Promise<{ bytesRead: number }>;
      close(): Promise<void>;
    }>;
    writeFile(
      file: string,
      data: Uint8Array,
      options: { flag: string; flush: boolean; mode: number },
    ): Promise<void>;
    stat(file: string | URL): Promise<{ mode: number; size: number; isFile(): boolean }>;
    rename(from: string, to: string): Promise<void>;
    unlink(file: string): Promise<void>;
    realpath(file: string): Promise<string>;
  };
  "node:fs": { readFileSync(file: URL): Uint8Array };
  "node:os": { availableParallelism(): number };
  "node:path": {
    sep: string;
    dirname(path: string): string;
    isAbsolute(path: string): boolean;
    join(...parts: string[]): string;
    relative(from: string, to: string): string;
  };
  "node:url": { fileURLToPath(url: URL): string };
  "node:worker_threads": {
    Worker: new (script: string, options: { eval: true; execArgv: string[] }) => NodeWorker;
    parentPort: {
      once(event: "message", listener: (value: never) => void): void;
      postMessage(message: unknown): void;
    } | null;
  };
}

/** One of Node's modules, unless this is a browser. */
export function builtIn<Name extends keyof NodeModules>(name: Name): NodeModules[Name] | undefined {
  // A bundler would try to follow an `import`, or replace a bare `process`, for the browser too.
  const { process } = globalThis as { process?: { getBuiltinModule?(name: string): unknown } };
  return process?.getBuiltinModule?.(name) as NodeModules[Name] | undefined;
}

/** Whether this is Node, or a runtime with its modules. */
export const isNode: boolean = builtIn("node:fs") !== undefined;

/** Whether {@link readBytesNow} can work here. */
export function canReadNow(): boolean {
  return isNode || typeof XMLHttpRequest === "function";
}

/** The contents of any URL, without yielding. */
export function readBytesNow(url: URL): Uint8Array {
  const files = builtIn("node:fs");
  if (files && url.protocol === "file:") return files.readFileSync(url);
  const request = new XMLHttpRequest();
  request.open("GET", url, false);
  // A page may wait only for text, and this character set has one character for each byte.
  request.overrideMimeType("text/plain; charset=x-user-defined");
  request.send();
  if (request.status !== 200) throw new Error(`the server answered ${request.status}`);
  return Uint8Array.from(request.responseText, (it) => it.charCodeAt(0));
}
