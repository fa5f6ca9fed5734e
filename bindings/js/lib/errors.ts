/** The kind of a {@link CompnodeError}. Later releases may add kinds. */
export type ErrorCode =
  | "invalid"
  | "unsupported"
  | "device-not-found"
  | "out-of-memory"
  | "busy"
  | "execution"
  | "aborted"
  | "device-lost"
  | "finalized"
  | "io"
  | "disposed"
  | "internal";

/** Everything that this package throws. Test the class or the `code`; show the message. */
export abstract class CompnodeError extends Error {
  /** The kind of failure. Unlike the class, it can be posted to another thread. */
  abstract readonly code: ErrorCode;
}

/** The request is wrong: a bad locator, name, shape, type or file. */
export class InvalidError extends CompnodeError {
  override readonly name = "InvalidError";
  override readonly code = "invalid";
  /** If a model did not load because `externalData` must give a file, that file's location. */
  declare readonly missingFile?: string;
}

/** A kernel's source is wrong, or beyond what compnode runs, at a known place. */
export class WgslError extends CompnodeError {
  override readonly name = "WgslError";
  override readonly code: "invalid" | "unsupported";
  /** Counted from 1. */
  readonly line: number;
  /** Counted from 1, in code points. */
  readonly column: number;

  /** @internal */
  constructor({ message, code }: InvalidError | UnsupportedError, line: number, column: number) {
    super(message);
    this.code = code;
    this.line = line;
    this.column = column;
  }
}

/** The request is valid, but this environment or device cannot serve it. */
export class UnsupportedError extends CompnodeError {
  override readonly name = "UnsupportedError";
  override readonly code = "unsupported";
}

/** The locator names a device that is not present. */
export class DeviceNotFoundError extends CompnodeError {
  override readonly name = "DeviceNotFoundError";
  override readonly code = "device-not-found";
}

/** An allocation failed, even after cached memory was released. */
export class OutOfMemoryError extends CompnodeError {
  override readonly name = "OutOfMemoryError";
  override readonly code = "out-of-memory";
}

/** A sequence has as many runs in flight as it may. Nothing was queued; await its `room()`. */
export class BusyError extends CompnodeError {
  override readonly name = "BusyError";
  override readonly code = "busy";
}

/** Queued work failed, as when an index is out of range. The node remains usable. */
export class ExecutionError extends CompnodeError {
  override readonly name = "ExecutionError";
  override readonly code = "execution";
}

/** Queued work was stopped by its `signal` or its `timeout`. The node remains usable. */
export class AbortedError extends CompnodeError {
  override readonly name = "AbortedError";
  override readonly code = "aborted";
}

/** The device is gone, with all that was in its memory. Load its node again, or call a sequence's `recover()`. */
export class DeviceLostError extends CompnodeError {
  override readonly name = "DeviceLostError";
  override readonly code = "device-lost";
}

/** The node was shut down by `finalize`, and can be loaded again. */
export class FinalizedError extends CompnodeError {
  override readonly name = "FinalizedError";
  override readonly code = "finalized";
}

/** A download or a file could not be read. */
export class IoError extends CompnodeError {
  override readonly name = "IoError";
  override readonly code = "io";
}

/** A handle was used after its `dispose()`. */
export class DisposedError extends CompnodeError {
  override readonly name = "DisposedError";
  override readonly code = "disposed";
}

/** A fault in compnode itself. */
export class InternalError extends CompnodeError {
  override readonly name = "InternalError";
  override readonly code = "internal";
}

/** @internal */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

/**
 * Called by the WebAssembly module.
 * @internal
 */
export function createError(code: ErrorCode, message: string): CompnodeError {
  const classes = {
    invalid: InvalidError,
    unsupported: UnsupportedError,
    "device-not-found": DeviceNotFoundError,
    "out-of-memory": OutOfMemoryError,
    busy: BusyError,
    execution: ExecutionError,
    aborted: AbortedError,
    "device-lost": DeviceLostError,
    finalized: FinalizedError,
    io: IoError,
    disposed: DisposedError,
    internal: InternalError,
  };
  return new classes[code](message);
}
