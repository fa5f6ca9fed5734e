//! Copies and fills at any alignment, from WebGPU's, which move only whole words.

use super::device::Device;
use super::memory;
use crate::backend::{Dispatch, Op, Region};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, WORKGROUP_SIZE, grid, wgsl};

pub(super) const WORD: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

/// The most that one dispatch writes, where the device can bind twice as much.
const WINDOW: usize = 64 << 20;

/// Rewrites a device-side command so that every copy is between two buffers, every fill is with
/// zero, and both start at the start of a word. Others become dispatches. Where they end does not
/// matter; see `tail.rs`.
pub(super) fn legalise(device: &Device, command: Op, legal: &mut Vec<Op>) -> Result<()> {
    match command {
        Op::Copy { from, to } if to.len > 0 && memory::buffer(&from)? == memory::buffer(&to)? => {
            let between = memory::temporary(device, to.len)?;
            legalise(device, Op::Copy { from, to: between.clone() }, legal)?;
            legalise(device, Op::Copy { from: between, to }, legal)?;
        }
        Op::Copy { from, to } if !(from.offset | to.offset).is_multiple_of(WORD) => {
            legal.extend(windows(device, to.len).map(|(start, len)| {
                write_bytes(device, Some(from.slice(start, len)), 0, to.slice(start, len))
            }));
        }
        Op::Fill { to, byte } if byte != 0 || !to.offset.is_multiple_of(WORD) => {
            let fill = |(start, len)| write_bytes(device, None, byte, to.slice(start, len));
            legal.extend(windows(device, to.len).map(fill));
        }
        other => legal.push(other),
    }
    Ok(())
}

fn windows(device: &Device, len: usize) -> impl Iterator<Item = (usize, usize)> {
    let window = WINDOW.min(device.properties.max_binding / 2);
    (0..len).step_by(window).map(move |at| (at, window.min(len - at)))
}

/// A dispatch that sets `to` to the bytes of `from`, or else to `byte`.
fn write_bytes(device: &Device, from: Option<Region>, byte: u8, to: Region) -> Op {
    // A binding must start on the alignment, so the kernel is told how much to skip.
    let bindable = |region: Region| {
        let skip = region.offset % device.properties.alignment;
        (Region { offset: region.offset - skip, len: region.len + skip, ..region }, skip as u32)
    };
    let template = Template::new("bytes", DType::U32).include(wgsl!("runtime/bytes"));
    let (template, inputs, source) = match from.map(bindable) {
        Some((from, skip)) => {
            let source = "fn source(i: u32) -> u32 { return load_a(params.source + i); }";
            (template.input("a", DType::U8).include(source), vec![from], skip)
        }
        None => {
            let source = "fn source(i: u32) -> u32 { return params.source; }";
            (template.include(source), Vec::new(), byte.into())
        }
    };
    let (to, skip) = bindable(to);
    Op::Dispatch(Dispatch {
        label: "a transfer".into(),
        shader: template.build(),
        params: vec![skip, to.len as u32, source],
        workgroups: grid(to.len.div_ceil(WORD * WORKGROUP_SIZE)),
        inputs,
        outputs: vec![to],
        fault: None,
    })
}
