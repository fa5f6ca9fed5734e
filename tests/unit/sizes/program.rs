//! Commands for a backend, with a model on the host of what they must do.
//!
//! Each command builds on what its memory holds. So one that is left out, misplaced or given another
//! run's sizes shows in the end, however many runs follow it.

use std::sync::Arc;

use futures_channel::oneshot;

use crate::backend::cpu::{self, Args};
use crate::backend::{
    Batch, Command, CompNodeBackend, Completion, Dispatch, Executes, Gemm, HostTask, Op, Recording,
    Region,
};
use crate::kernel::{FaultSite, Shader, Template, WORKGROUP_SIZE, grid};
use crate::{DType, Error, Kernel, Result};

/// The words in each buffer.
pub const CAPACITY: usize = 1024;
/// Four for integers, and then a GEMM's input and its output.
const BUFFERS: usize = 6;

/// A buffer's number, and an offset in bytes.
type Place = (usize, usize);

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// A built-in kernel, or a host task, that mixes some words of one buffer into another's.
    Mix {
        from: usize,
        to: usize,
        words: usize,
    },
    /// A user's kernel, which adds the length of its binding to the last word.
    Measure {
        to: usize,
        words: usize,
    },
    Copy {
        from: Place,
        to: Place,
        len: usize,
    },
    Fill {
        to: Place,
        len: usize,
        byte: u8,
    },
    /// Adds the product of a column of this many rows and a 1 by 1 matrix to the last buffer.
    Scale {
        rows: usize,
    },
    /// Fails, with a message that has this number.
    Fail(usize),
}

/// A backend and its buffers, beside what they must hold.
pub struct Machine<'a> {
    backend: &'a dyn CompNodeBackend,
    buffers: Vec<Region>,
    expected: Vec<Vec<u32>>,
    mix: Shader,
    measure: Kernel,
}

/// A recording, and what it does.
pub struct Version {
    recording: Recording,
    actions: Vec<Action>,
}

impl<'a> Machine<'a> {
    pub async fn new(backend: &'a dyn CompNodeBackend) -> Result<Self> {
        let len = 4 * CAPACITY;
        let allocate = |_| Ok(Region { memory: backend.allocate(len)?, offset: 0, len });
        let buffers = (0..BUFFERS).map(allocate).collect::<Result<_>>()?;
        let mix = Template::new("mix", DType::U32).input("a", DType::U32).with_faults().include(
            "struct Params { words: u32, site: u32 }
            @compute @workgroup_size(WORKGROUP_SIZE)
            fn main(at: Invocation, @builtin(local_invocation_index) local: u32) {
                let i = group_index(at) * WORKGROUP_SIZE + local;
                if i < params.words { out[i] = 3u * out[i] + load_a(i) + at.groups.x; }
                if i == 0u && params.site != 0u { raise(params.site, vec4(0u)); }
            }",
        );
        let measure = Kernel::from_wgsl(
            "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
            @compute @workgroup_size(1) fn main() { x[arrayLength(&x) - 1] += arrayLength(&x); }",
        )?;
        let mut machine =
            Self { backend, buffers, expected: Vec::new(), mix: mix.build(), measure };
        machine.reset().await?;
        Ok(machine)
    }

    /// Gives the buffers their first contents.
    pub async fn reset(&mut self) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word =
            |buffer| if buffer < 4 { random.u32(..) } else { f32::from(random.u8(1..9)).to_bits() };
        self.expected = (0..BUFFERS).map(|it| (0..CAPACITY).map(|_| word(it)).collect()).collect();
        let upload = |(words, to): (&Vec<u32>, &Region)| {
            let words = crate::base::host_memory::HostMemory::from_vec(words.clone());
            Op::Copy { from: Region::host(&Arc::new(words)), to: to.clone() }
        };
        self.submit(self.expected.iter().zip(&self.buffers).map(upload).collect()).await
    }

    pub fn record(&self, actions: Vec<Action>) -> Result<Version> {
        let commands = actions.iter().map(|&action| self.command(action)).collect();
        Ok(Version { recording: self.backend.record(commands)?, actions })
    }

    /// Replaces the commands whose actions differ from the original's.
    pub fn rebind(&self, original: &Version, actions: Vec<Action>) -> Result<Version> {
        let changed = (0..actions.len()).filter(|&index| actions[index] != original.actions[index]);
        let changes = changed.map(|index| (index, self.command(actions[index]))).collect();
        Ok(Version { recording: self.backend.rebind(&original.recording, changes)?, actions })
    }

    /// Queues the replays as one batch.
    pub fn replay(&mut self, versions: &[&Version]) -> impl Future<Output = Result<()>> + use<> {
        versions.iter().flat_map(|it| &it.actions).for_each(|&action| self.model(action));
        self.submit(versions.iter().map(|it| Op::Replay(it.recording.clone())).collect())
    }

    pub async fn assert_as_modelled(&self) -> Result<()> {
        for (index, (from, expected)) in self.buffers.iter().zip(&self.expected).enumerate() {
            let host = cpu::allocate(from.len)?;
            self.submit(vec![Op::Copy { from: from.clone(), to: Region::host(&host) }]).await?;
            // SAFETY: the batch that wrote the memory has ended.
            let actual: &[u32] = bytemuck::cast_slice(unsafe { host.bytes() });
            let wrong = actual.iter().zip(expected).position(|(a, e)| a != e);
            assert_eq!(wrong, None, "a word of buffer {index} is wrong");
        }
        Ok(())
    }

    fn submit(&self, commands: Vec<Op>) -> impl Future<Output = Result<()>> + use<> {
        let (sender, outcome) = oneshot::channel();
        let completion = Completion::new(|outcome| _ = sender.send(outcome));
        self.backend.submit(Batch::new(0, commands, true, completion));
        async { outcome.await.expect("every batch completes").map(drop) }
    }

    fn model(&mut self, action: Action) {
        let all = &mut self.expected;
        match action {
            Action::Mix { from, to, words } => mix(&all[from].clone(), &mut all[to][..words]),
            Action::Measure { to, words } => {
                all[to][words - 1] = all[to][words - 1].wrapping_add(words as u32);
            }
            Action::Copy { from, to, len } => {
                let source = bytes_at(all, from, len).to_vec();
                bytes_at(all, to, len).copy_from_slice(&source);
            }
            Action::Fill { to, len, byte } => bytes_at(all, to, len).fill(byte),
            Action::Scale { rows } => (0..rows).for_each(|row| {
                let [sum, left, right] = [all[5][row], all[4][row], all[4][0]].map(f32::from_bits);
                all[5][row] = (sum + left * right).to_bits();
            }),
            Action::Fail(_) => {}
        }
    }

    fn command(&self, action: Action) -> Command {
        let region = |(buffer, offset): Place, len| self.buffers[buffer].slice(offset, len);
        let is_host = self.backend.properties().executes == Executes::HostTasks;
        let task = |inputs, outputs, run| {
            Op::Host(HostTask { label: "the task".into(), run, is_pure: true, inputs, outputs })
        };
        let mixing = |from: usize, to: usize, words: usize| Dispatch {
            label: "the kernel".into(),
            shader: self.mix.clone(),
            inputs: vec![self.buffers[from].clone()],
            outputs: vec![self.buffers[to].clone()],
            params: vec![words as u32, 0],
            workgroups: grid(words.div_ceil(WORKGROUP_SIZE)),
            fault: None,
        };
        Command(match action {
            Action::Mix { from, to, words } if is_host => task(
                vec![region((from, 0), 4 * words)],
                vec![region((to, 0), 4 * words)],
                Arc::new(|args: &mut Args<'_>| {
                    mix(args.input(0), args.output(0));
                    Ok(())
                }),
            ),
            Action::Mix { from, to, words } => Op::Dispatch(mixing(from, to, words)),
            Action::Measure { to, words } => Op::Dispatch(Dispatch {
                shader: self
                    .measure
                    .fit(&self.backend.properties().limits, [1; 3])
                    .unwrap()
                    .shader
                    .clone(),
                inputs: Vec::new(),
                outputs: vec![region((to, 0), 4 * words)],
                params: Vec::new(),
                ..mixing(0, to, 1)
            }),
            Action::Copy { from, to, len } => {
                Op::Copy { from: region(from, len), to: region(to, len) }
            }
            Action::Fill { to, len, byte } => Op::Fill { to: region(to, len), byte },
            Action::Scale { rows } => Op::Gemm(Gemm {
                label: "the product".into(),
                inputs: vec![region((4, 0), 4 * rows), region((4, 0), 4)],
                dtype: crate::DType::F32,
                output: region((5, 0), 4 * rows),
                sizes: [1, rows, 1, 1],
                transposed: [false; 2],
                batch_strides: [rows, 1, rows],
                output_start: 0,
                output_row_stride: 1,
                accumulates: true,
            }),
            Action::Fail(number) => {
                let error = move || Error::Invalid(format!("fault {number}"));
                if is_host {
                    task(Vec::new(), Vec::new(), Arc::new(move |_: &mut Args<'_>| Err(error())))
                } else {
                    let site = Arc::new(FaultSite::new(move |_| error()));
                    let params = vec![0, site.id];
                    Op::Dispatch(Dispatch { params, fault: Some(site), ..mixing(0, 1, 1) })
                }
            }
        })
    }
}

/// What the kernel does. It adds its number of workgroups, so that a grid too large shows as well.
fn mix(from: &[u32], to: &mut [u32]) {
    let groups = to.len().div_ceil(WORKGROUP_SIZE) as u32;
    for (to, from) in to.iter_mut().zip(from) {
        *to = to.wrapping_mul(3).wrapping_add(*from).wrapping_add(groups);
    }
}

fn bytes_at(buffers: &mut [Vec<u32>], (buffer, offset): Place, len: usize) -> &mut [u8] {
    &mut bytemuck::cast_slice_mut(&mut buffers[buffer])[offset..][..len]
}
