/**
 * One compute API for WebGPU and the CPU: buffers, kernels in WGSL, operator graphs and ONNX models.
 *
 * Importing does nothing. The WebAssembly module is fetched by the first call that needs it.
 *
 * @module
 */

import "./ambient.js";

export type { AbortOptions } from "./abort.js";
export { DeviceBuffer } from "./buffer.js";
export * as config from "./config.js";
export { DeviceTensor } from "./device-tensor.js";
export {
  deviceCount,
  devices,
  finalize,
  formatDeviceList,
  loadedNodes,
  parseDeviceList,
  parseLocator,
  resolve,
  syncAll,
} from "./devices.js";
export type {
  AbsentBackend,
  DeviceInfo,
  Devices,
  DeviceType,
  Locator,
  Resolution,
} from "./devices.js";
export type { LoadOptions, ModelSource, Progress } from "./download.js";
export {
  AbortedError,
  BusyError,
  CompnodeError,
  DeviceLostError,
  DeviceNotFoundError,
  DisposedError,
  type ErrorCode,
  ExecutionError,
  FinalizedError,
  InternalError,
  InvalidError,
  IoError,
  OutOfMemoryError,
  UnsupportedError,
  WgslError,
} from "./errors.js";
export { DeviceEvent, type EventOptions } from "./event.js";
export {
  ExternOperator,
  type LoaderInfo,
  loaders,
  registerLoader,
  unregisterLoader,
} from "./external.js";
export { type Axes, type LaunchGeometry, type LaunchOptions, planLaunch } from "./geometry.js";
export type { Iteration, RepeatOptions } from "./control.js";
export { Graph, type KernelCall, type KernelOutput, type NamedVars, type Size } from "./graph.js";
export { FrozenSequence, type Shapes } from "./frozen.js";
export type { Handle } from "./handle.js";
export type { Crop } from "./image/crop.js";
export { drawTensor } from "./image/draw.js";
export type { ImageFormat } from "./image/format.js";
export { type ImageOptions, type ImageSource, imageToTensor } from "./image/read.js";
export type { Nested } from "./nested.js";
export { Kernel, type KernelOptions } from "./kernel.js";
export type { PlainValue } from "./layout.js";
export type { Options } from "./options.js";
export { Model } from "./model.js";
export {
  type Argument,
  type CheckReport,
  CompNode,
  type MemoryEvent,
  type MemoryStatus,
} from "./node.js";
export type {
  AdamOptions,
  Backward,
  GradientOptions,
  GradientRule,
  SgdOptions,
} from "./training.js";
export type { Threads } from "./threads/count.js";
export type { Runnable } from "./runnable.js";
export {
  type CompileOptions,
  type Dim,
  type InputInfo,
  type Inputs,
  type PlanSummary,
  Sequence,
  type StaticSource,
  type Step,
} from "./sequence.js";
export type {
  AveragePoolOptions,
  ConvOptions,
  ConvTransposeOptions,
  Interpolation,
  PadOptions,
  ScatterMode,
  SuppressionOptions,
  WindowOptions,
} from "./settings.js";
export {
  type DataOf,
  type DType,
  type DTypeOf,
  type OwnedTensor,
  Tensor,
  type TensorData,
  type TensorLike,
  type Float16Data,
} from "./tensor.js";
export type {
  ArenaBlock,
  CommandKind,
  CompareOptions,
  Comparison,
  Difference,
  NodeMemory,
  PlannedCache,
  PlannedCommand,
  PlanReport,
  Trace,
  TraceSpan,
} from "./tools.js";
export { type Distinct, type Origin, type Scalar, Var } from "./var.js";
