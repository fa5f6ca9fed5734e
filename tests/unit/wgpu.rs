//! Tests that make wgpu misbehave, which the public API cannot. Each opens a device of its own.

use std::cell::Cell;
use std::sync::Arc;

use futures_channel::oneshot;
use parking_lot::Mutex;

use super::{Device, memory, submission};
use crate::backend::{Batch, Completion, Dispatch, Op, Region, cpu};
use crate::base::error::{Error, Result};
use crate::kernel::{Binding, Shader, Space};

thread_local! {
    /// How many more of this thread's submissions go through before one is dropped.
    static UNTIL_DROPPED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Whether to submit nothing in place of the next submission. As when Metal gives one up, the
/// fence is still signalled and no error is reported.
pub(super) fn is_dropped() -> bool {
    UNTIL_DROPPED.replace(UNTIL_DROPPED.get().and_then(|it| it.checked_sub(1))) == Some(0)
}

/// The kind of each object that any device has made, since they were last taken.
static MADE: Mutex<Vec<&str>> = Mutex::new(Vec::new());

pub(super) fn note_made(kind: &'static str) {
    MADE.lock().push(kind);
}

#[cfg(target_os = "linux")]
pub(crate) fn take_made() -> Vec<&'static str> {
    std::mem::take(&mut MADE.lock())
}

macro_rules! device_tests {
    ($($test:ident),*) => {
        mod on_a_device {$(
            #[cfg(not(target_family = "wasm"))]
            #[test]
            fn $test() {
                pollster::block_on(super::$test()).unwrap();
            }

            #[cfg(target_family = "wasm")]
            #[wasm_bindgen_test::wasm_bindgen_test]
            async fn $test() {
                super::$test().await.unwrap();
            }
        )*}
    };
}

device_tests!(
    a_dropped_submission_never_gives_earlier_results,
    every_submission_of_a_long_batch_is_proved,
    a_report_may_take_several_pages
);

/// A word on a device, to count in.
struct Counter {
    device: Arc<Device>,
    word: Region,
}

impl Counter {
    /// `None` once it has been said that the test is left out.
    async fn on_a_new_device() -> Result<Option<Self>> {
        use std::io::Write;
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let adapter = wgpu::Instance::new(descriptor).request_adapter(&Default::default()).await;
        let Ok(adapter) = adapter else {
            assert!(std::env::var_os("COMPNODE_TEST_STRICT").is_none(), "there is no adapter");
            _ = writeln!(std::io::stderr(), "LEFT OUT of wgpu's own tests: there is no adapter");
            return Ok(None);
        };
        let device = Arc::new(Device::open(&adapter, "wgpu0".into(), false).await?);
        Ok(Some(Self { word: memory::temporary(&device, 4)?, device }))
    }

    /// A dispatch of `body`, which is given to wgpu as it is.
    fn dispatch(&self, body: &str, may_run_long: bool) -> Op {
        let source = format!(
            "@group(0) @binding(0) var<storage, read_write> word: u32;
            fn bump(p: ptr<function, u32>) {{ *p += 1; }}
            @compute @workgroup_size(1) fn main() {{ {body} }}"
        );
        let shader = Shader {
            name: "test".into(),
            source: source.into(),
            entry: "main".into(),
            overrides: Vec::new(),
            bindings: vec![Binding { group: 0, index: 0, space: Space::ReadWrite }],
            has_params: false,
            raises_faults: false,
            may_run_long,
            is_trusted: false,
            has_subgroups: false,
            binds_quads: false,
            parsed: Default::default(),
            native: Default::default(),
        };
        Op::Dispatch(Dispatch {
            label: "the test's kernel".into(),
            shader,
            inputs: Vec::new(),
            outputs: vec![self.word.clone()],
            params: Vec::new(),
            workgroups: [1; 3],
            fault: None,
        })
    }

    fn increment(&self) -> Op {
        self.dispatch("word += 1;", false)
    }

    /// Runs `commands` and downloads the word, as one batch, of which one submission may be dropped.
    async fn after(&self, mut commands: Vec<Op>, dropped: Option<usize>) -> Result<u32> {
        let to = Region::host(&cpu::allocate(4)?);
        commands.push(Op::Copy { from: self.word.clone(), to: to.clone() });
        let (sender, outcome) = oneshot::channel();
        let completion = Completion::new(|outcome| _ = sender.send(outcome));
        UNTIL_DROPPED.set(dropped);
        submission::submit(&self.device, Batch::new(0, commands, false, completion));
        UNTIL_DROPPED.set(None);
        outcome.await.expect("every batch completes")?;
        // SAFETY: the region keeps its memory alive, and the batch that wrote to it has ended.
        Ok(bytemuck::pod_read_unaligned(unsafe { &*to.as_host().expect("it is the host's") }))
    }
}

#[track_caller]
fn assert_cut_short(outcome: Result<u32>) {
    let is_reported = matches!(&outcome, Err(Error::DeviceLost(it)) if it.contains("work early"));
    assert!(is_reported, "{outcome:?}");
}

async fn a_dropped_submission_never_gives_earlier_results() -> Result<()> {
    for increments in [0, 1] {
        let Some(counter) = Counter::on_a_new_device().await? else { return Ok(()) };
        let commands = || vec![counter.increment(); increments as usize];
        // These leave their results in the staging buffers, which the last batch then takes.
        assert_eq!(counter.after(commands(), None).await?, increments);
        assert_eq!(counter.after(commands(), None).await?, 2 * increments);
        assert_cut_short(counter.after(commands(), Some(0)).await);
    }
    Ok(())
}

async fn every_submission_of_a_long_batch_is_proved() -> Result<()> {
    // Eight kernels that may run long fill a submission, so twenty take three.
    for dropped in 0..=3 {
        let Some(counter) = Counter::on_a_new_device().await? else { return Ok(()) };
        let commands = || vec![counter.dispatch("word += 1;", true); 20];
        assert_eq!(counter.after(commands(), None).await?, 20);
        match counter.after(commands(), Some(dropped)).await {
            outcome if dropped < 3 => assert_cut_short(outcome),
            outcome => assert_eq!(outcome?, 40),
        }
    }
    Ok(())
}

async fn a_report_may_take_several_pages() -> Result<()> {
    let Some(counter) = Counter::on_a_new_device().await? else { return Ok(()) };
    let other = memory::temporary(&counter.device, 4)?;
    // The fault record first ends a page, and then does not fit in it.
    let mut total = 0;
    for checkpoints in [248, 249, 300] {
        let pair =
            [Op::Copy { from: counter.word.clone(), to: other.clone() }, counter.increment()];
        total += checkpoints as u32;
        let commands = pair.into_iter().cycle().take(2 * checkpoints).collect();
        assert_eq!(counter.after(commands, None).await?, total);
    }
    Ok(())
}

/// A browser compiles shaders in a process of its own.
#[cfg(not(target_family = "wasm"))]
#[test]
fn a_panic_in_the_shader_compiler_is_an_error() {
    pollster::block_on(survive_a_panic()).unwrap();
}

#[cfg(not(target_family = "wasm"))]
async fn survive_a_panic() -> Result<()> {
    let Some(counter) = Counter::on_a_new_device().await? else { return Ok(()) };
    // naga's SPIR-V writer panics at this. Other compilers may be able to take it.
    let body = "var pair = array(word, 2u); bump(&pair[1]); word = pair[1];";
    let before = match counter.after(vec![counter.dispatch(body, false)], None).await {
        Err(Error::Unsupported(message)) => {
            assert!(message.starts_with("the test's kernel: the shader compiler"), "{message}");
            0
        }
        outcome => {
            assert_eq!(outcome?, 3);
            3
        }
    };
    assert_eq!(counter.after(vec![counter.increment()], None).await?, before + 1);
    Ok(())
}
