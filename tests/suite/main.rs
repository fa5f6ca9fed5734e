//! The conformance suite, which defines a backend, and every other test of the public API.
//!
//! It is one binary, for the desktop and the browser alike.

#![cfg(all(feature = "wgpu", feature = "onnx"))]

#[macro_use]
mod harness;

mod annotations;
#[cfg(not(target_family = "wasm"))]
mod api;
mod caches;
mod candidates;
#[cfg(all(feature = "cuda", feature = "rocm", feature = "cambricon", feature = "atlas"))]
#[cfg(target_os = "linux")]
mod chain;
#[cfg(all(feature = "cli", not(target_family = "wasm")))]
mod cli;
mod control;
#[cfg(not(target_family = "wasm"))]
mod cpu;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda;
mod devices;
#[cfg(all(feature = "cli", feature = "dist", not(target_family = "wasm")))]
mod dist;
mod eager;
mod events;
#[cfg(all(feature = "cli", not(target_family = "wasm")))]
mod examples;
mod external_data;
mod frozen;
mod hazards;
mod interop;
mod kernels;
#[cfg(not(target_family = "wasm"))]
mod layers;
mod layout;
mod life_cycle;
mod limits;
mod locators;
mod memory;
mod models;
mod nodes;
#[cfg(all(feature = "cambricon", feature = "atlas", target_os = "linux"))]
mod npus;
mod onnx;
mod onnx_nodes;
mod operators;
mod options;
#[cfg(not(target_family = "wasm"))]
mod panics;
mod passes;
mod placement;
mod plugins;
mod pool;
#[cfg(not(target_family = "wasm"))]
mod process;
mod protobuf;
mod random_graphs;
#[cfg(not(target_family = "wasm"))]
mod random_models;
#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
mod recovery;
#[cfg(all(feature = "rocm", target_os = "linux"))]
mod rocm;
mod savers;
mod saving;
mod sequences;
mod serving;
mod sizes;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod soak;
mod state;
#[cfg(not(target_family = "wasm"))]
mod stress;
mod tools;
mod training;
mod value_shapes;
#[cfg(all(feature = "_vendor", target_os = "linux"))]
mod vendors;
mod weights;
