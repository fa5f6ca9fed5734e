//! Tensors whose data is in a separate file.

use std::io::{self, Read, Seek, SeekFrom};

use super::reader::read_onto;
use super::{foreign, proto, tensor};
use crate::base::error::{Error, Result, ensure, invalid};

/// Where the data is: a relative path that stays within the model's folder, and is not hidden.
pub(super) fn location(tensor: &proto::Tensor) -> Result<&str> {
    let location = entry(tensor, "location").unwrap_or_default();
    // Windows reads backslashes and drives, and drops the dots and spaces that end a name.
    let leads_up =
        |part: &str| part.starts_with("..") && part.bytes().all(|it| b". ".contains(&it));
    ensure!(
        !location.is_empty()
            && !location.starts_with(['/', '\\'])
            && !location.contains([':', '\0'])
            && !location.split(['/', '\\']).any(leads_up),
        "its data is at {location:?}, which is not a path within the model's folder"
    );
    ensure!(
        !location.split(['/', '\\']).any(|part| part.starts_with('.') && part != "."),
        "its data is at {location:?}, and a model may not read a hidden file or folder"
    );
    Ok(location)
}

pub(super) trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// Refuses what stands in place of the weights. Any bytes pass for those, if there are enough.
pub(super) fn check_file(file: &mut dyn Source) -> Result<()> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    match foreign::placeholder(&read_onto(&[], file, size.min(foreign::START as u64) as usize)?) {
        Some((what, advice)) => Err(invalid!("this is {what}, not the model's weights{advice}")),
        None => Ok(()),
    }
}

/// Makes it an ordinary tensor, by reading its data from the file at its location. Later
/// tensors start no earlier than `next`.
pub(super) fn read(tensor: &mut proto::Tensor, file: &mut dyn Source, next: u64) -> Result<()> {
    let ty = match tensor::layout(tensor) {
        // Importing refuses it again, but only if the model needs it.
        Err(Error::Unsupported(_)) => {
            tensor.data_location = 0;
            return Ok(());
        }
        ty => ty?,
    };
    let (len, offset) = (ty.bytes() as u64, offset(tensor)?);
    if let Some(stated) = number(tensor, "length")? {
        ensure!(stated == len, "it takes {len} bytes, not {stated}");
    }
    let size = file.seek(SeekFrom::End(0))?;
    ensure!(
        offset.checked_add(len).is_some_and(|end| end <= size),
        "it takes {len} bytes from offset {offset}, but {:?} has only {size}",
        location(tensor)?
    );
    file.seek(SeekFrom::Start(offset))?;
    let reader = &mut Advancing { file, position: offset, next };
    tensor.raw_data = Some(read_onto(&[], reader, ty.bytes())?.into());
    tensor.data_location = 0;
    Ok(())
}

/// Seeks to where it has got to, until that is past the `next` tensor's start. The npm package frees
/// a download up to each seek, and so does not hold a large tensor twice.
struct Advancing<'a> {
    file: &'a mut dyn Source,
    position: u64,
    next: u64,
}

impl Read for Advancing<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(to)?;
        self.position += count as u64;
        if self.position <= self.next {
            self.file.seek(SeekFrom::Start(self.position))?;
        }
        Ok(count)
    }
}

pub(super) fn offset(tensor: &proto::Tensor) -> Result<u64> {
    Ok(number(tensor, "offset")?.unwrap_or(0))
}

fn number(tensor: &proto::Tensor, key: &str) -> Result<Option<u64>> {
    let parse = |it: &str| it.parse().map_err(|_| invalid!("its {key} is {it:?}"));
    entry(tensor, key).map(parse).transpose()
}

fn entry<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|it| it.key == key).map(|it| &*it.value)
}
