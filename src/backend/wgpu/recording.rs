//! A wgpu recording, and its rebindings.
//!
//! All of them share the original's pipelines, bind groups and table of parameters. Each replay first
//! writes its own parameters to the rows that any rebinding has changed. It does so even if they are
//! there already, because an earlier write may have failed with its batch.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::device::Device;
use super::encoder::Encoder;
use super::steps::{BoundDispatch, Row, Steps, row_of};
use crate::backend::{Command, Op};
use crate::base::error::Result;
use crate::kernel::FaultSite;

pub(super) struct Recorded {
    original: Arc<Original>,
    /// Each with the original's steps that it replaces, in order.
    changes: Vec<(Range<usize>, Change)>,
}

struct Original {
    steps: Steps,
    /// Covers every row of the table that a rebinding has changed.
    varying_rows: Mutex<Option<Range<usize>>>,
}

enum Change {
    /// It reads its `params` from the original's row of the table.
    Dispatch { bound: BoundDispatch, params: Vec<u32>, fault: Option<Arc<FaultSite>> },
    /// The number of steps in a copy or a fill depends on its length, so it is recorded anew. That
    /// creates nothing on the device unless it needs a kernel; see `transfer.rs`.
    Transfer(Steps),
}

impl Recorded {
    /// Takes commands that touch only device memory.
    pub fn new(device: &Device, commands: Vec<Op>) -> Result<Self> {
        let steps = Steps::new(device, commands)?;
        let original = Arc::new(Original { steps, varying_rows: Mutex::default() });
        Ok(Self { original, changes: Vec::new() })
    }

    pub fn rebind(&self, device: &Device, commands: Vec<(usize, Command)>) -> Result<Self> {
        let Original { steps, varying_rows } = &*self.original;
        let mut changes = Vec::with_capacity(commands.len());
        for (index, Command(command)) in commands {
            let replaced = steps.of_command(index);
            let change = match command {
                Op::Dispatch(dispatch) => {
                    let bound = steps.rebind_dispatch(device, replaced.start, &dispatch)?;
                    let mut rows = varying_rows.lock();
                    let Range { start, end } = rows.take().unwrap_or(replaced.clone());
                    *rows = Some(start.min(replaced.start)..end.max(replaced.end));
                    Change::Dispatch { bound, params: dispatch.params, fault: dispatch.fault }
                }
                transfer => Change::Transfer(Steps::new(device, vec![transfer])?),
            };
            changes.push((replaced, change));
        }
        Ok(Self { original: self.original.clone(), changes })
    }

    pub fn fault_sites(&self) -> impl Iterator<Item = &Arc<FaultSite>> {
        let own = self.changes.iter().filter_map(|(_, change)| match change {
            Change::Dispatch { fault, .. } => fault.as_ref(),
            Change::Transfer(_) => None,
        });
        own.chain(&self.original.steps.fault_sites)
    }

    /// `earlier` are the recordings that the batch has encoded so far.
    pub fn encode(&self, encoder: &mut Encoder<'_>, earlier: &[Arc<Self>]) {
        self.write_params(encoder, earlier);
        let (steps, mut next) = (&self.original.steps, 0);
        for (replaced, change) in &self.changes {
            steps.encode(next..replaced.start, encoder);
            match change {
                Change::Dispatch { bound, .. } => bound.encode(encoder),
                Change::Transfer(own) => own.encode(0..own.len(), encoder),
            }
            next = replaced.end;
        }
        steps.encode(next..steps.len(), encoder);
    }

    fn write_params(&self, encoder: &mut Encoder<'_>, earlier: &[Arc<Self>]) {
        let varying = self.original.varying_rows.lock().clone();
        let Some((varying, table)) = varying.zip(self.original.steps.table.as_ref()) else {
            return;
        };
        let mut rows = table.rows[varying.clone()].to_vec();
        for (replaced, change) in &self.changes {
            if let Change::Dispatch { params, .. } = change {
                rows[replaced.start - varying.start] = row_of(params);
            }
        }
        // The write lands before all of the open submission, where another replay may need the rows.
        if earlier.iter().any(|other| Arc::ptr_eq(&other.original, &self.original)) {
            encoder.flush();
        }
        let offset = (varying.start * size_of::<Row>()) as u64;
        let bytes = bytemuck::cast_slice(rows.as_flattened());
        encoder.device.queue.write_buffer(&table.buffer.0, offset, bytes);
    }
}
