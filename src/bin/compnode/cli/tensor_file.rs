//! Tensors in NumPy's `.npy` and ONNX's `.pb` files.

use std::io::Write;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use compnode::{DType, Element, InputInfo, Tensor, bf16, f16};
use npyz::{AutoSerialize, Endianness, TypeChar, TypeStr, WriterBuilder};
use prost::Message;

/// Reads a tensor for `input`, with a note if it has to be converted.
pub fn read(path: &Path, input: Option<&InputInfo>) -> Result<Tensor> {
    let read = || decode_for(&fs::read(path)?, input);
    let (tensor, former) = read().with_context(|| path.display().to_string())?;
    if let Some(former) = former {
        log::warn!("{} holds {former}, which was converted to {}", path.display(), tensor.dtype());
    }
    Ok(tensor)
}

/// A tensor for `input`, and what it was stored as if it had to be converted.
pub fn decode_for(bytes: &[u8], input: Option<&InputInfo>) -> Result<(Tensor, Option<Number>)> {
    let (tensor, stored) = match input {
        Some(input) if input.is_float64 => decode_with(bytes, |it| it.cast(input.dtype)),
        _ => decode(bytes, input.map(|it| it.dtype)),
    }?;
    let is_rounded = tensor.dtype() == DType::BF16 && bytes.starts_with(NpyHeader::MAGIC);
    let is_converted = is_rounded || stored != Number::of(tensor.dtype())?;
    Ok((tensor, is_converted.then_some(stored)))
}

/// A tensor of the dtype that is `wanted`, or else of the nearest to its own, and what it was stored
/// as.
pub fn decode(bytes: &[u8], wanted: Option<DType>) -> Result<(Tensor, Number)> {
    decode_with(bytes, |array| array.to_tensor(wanted.unwrap_or(array.number.nearest())))
}

/// The contents tell the two formats apart.
fn decode_with(
    bytes: &[u8],
    convert: impl FnOnce(&Array<'_>) -> Result<Tensor>,
) -> Result<(Tensor, Number)> {
    ensure!(
        !bytes.starts_with(b"PK\x03\x04"),
        "this is a zip archive; give a .npz with --inputs, or save the one array with `numpy.save`"
    );
    let (tensor, doubles);
    let array = if bytes.starts_with(NpyHeader::MAGIC) {
        Array::from_npy(bytes)?
    } else if Doubles::are_in(bytes) {
        doubles = Doubles::decode(bytes).context("this ONNX tensor is damaged, or cut short")?;
        doubles.array()?
    } else {
        tensor = widened(&Tensor::from_onnx(bytes).context("not a .npy file")?)?;
        Array::of(&tensor)?
    };
    Ok((convert(&array)?, array.number))
}

/// An element type as a file has it, which need not be one of ours: a kind, and a size in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number(TypeChar, usize);

impl Number {
    fn of(dtype: DType) -> Result<Self> {
        let kind = match dtype {
            DType::F32 | DType::F16 => TypeChar::Float,
            DType::BF16 => return Self::of(DType::F32),
            DType::I64 | DType::I32 | DType::I16 | DType::I8 => TypeChar::Int,
            DType::U32 | DType::U8 => TypeChar::Uint,
            DType::Bool => TypeChar::Bool,
            other => bail!("{other} has no .npy form"),
        };
        Ok(Self(kind, dtype.size()))
    }

    fn described_by(ty: &TypeStr) -> Result<Self> {
        use TypeChar::*;
        match (ty.type_char(), ty.size_field()) {
            (kind @ (Float | Int | Uint | Bool), size @ ..=8) => Ok(Self(kind, size as usize)),
            (Object, _) => bail!("it holds pickled Python objects, not numbers of one dtype"),
            (ByteStr | UnicodeStr, _) => bail!("it holds strings, not numbers"),
            (Complex, _) => bail!("it holds complex numbers, which are not supported"),
            _ => bail!("its dtype {ty} is not supported"),
        }
    }

    fn nearest(self) -> DType {
        use DType::*;
        let is_own = |dtype: &DType| Self::of(*dtype).is_ok_and(|it| it == self);
        let own = [F16, I32, U32, I16, I8, U8, Bool].into_iter().find(is_own);
        own.unwrap_or(if self.0 == TypeChar::Float { F32 } else { I64 })
    }

    /// Nobody chose NumPy's defaults, so they may stand for anything. Other types keep to their
    /// kind: pixels as bytes are not yet the floats that a model was trained on.
    fn may_become(self, wanted: Self) -> bool {
        use TypeChar::*;
        matches!(
            (self, wanted.0),
            (Self(Float | Int, 8), _) | (Self(Float, _), Float) | (Self(Int | Uint, _), Int | Uint)
        )
    }

    /// The element whose bits are the lowest of `bits`.
    fn value(self, bits: u64) -> Value {
        let spare = 64 - 8 * self.1;
        match self {
            Self(TypeChar::Float, 2) => Value::Float(f16::from_bits(bits as u16).into()),
            Self(TypeChar::Float, 4) => Value::Float(f32::from_bits(bits as u32).into()),
            Self(TypeChar::Float, _) => Value::Float(f64::from_bits(bits)),
            Self(TypeChar::Int, _) => Value::Integer(((bits << spare) as i64 >> spare).into()),
            Self(TypeChar::Bool, _) => Value::Integer((bits != 0).into()),
            _ => Value::Integer(bits.into()),
        }
    }

    /// The bits of `value` in one of our dtypes, if it fits. Only a float may be rounded.
    fn bits(self, value: Value) -> Option<u64> {
        let (float, integer) = match value {
            Value::Float(it) => (it, it as i128),
            Value::Integer(it) => (it as f64, it),
        };
        let bits = match self.0 {
            TypeChar::Float => self.cast(float),
            _ => integer as u64 & u64::MAX >> (64 - 8 * self.1),
        };
        let fits = match (value, self.value(bits)) {
            (Value::Float(_), Value::Float(kept)) => kept.is_finite() == float.is_finite(),
            (Value::Integer(_), Value::Float(kept)) => kept as i128 == integer,
            (_, Value::Integer(kept)) => kept == integer && float.fract() == 0.0,
        };
        fits.then_some(bits)
    }

    /// The bits that a model's Cast to one of our dtypes gives. An integer is truncated, and saturates.
    fn cast(self, float: f64) -> u64 {
        let spare = 64 - 8 * self.1;
        match self {
            Self(TypeChar::Float, 2) => f16::from_f64(float).to_bits().into(),
            Self(TypeChar::Float, _) => (float as f32).to_bits().into(),
            Self(TypeChar::Bool, _) => (float != 0.0).into(),
            Self(TypeChar::Int, _) => {
                (float as i64).clamp(i64::MIN >> spare, i64::MAX >> spare) as u64
            }
            _ => (float as u64).min(u64::MAX >> spare),
        }
    }
}

/// As NumPy spells it.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.1;
        match self.0 {
            TypeChar::Float => write!(f, "float{bits}"),
            TypeChar::Int => write!(f, "int{bits}"),
            TypeChar::Uint => write!(f, "uint{bits}"),
            _ => f.write_str("bool"),
        }
    }
}

#[derive(Clone, Copy)]
enum Value {
    Float(f64),
    Integer(i128),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(it) => write!(f, "{it:?}"),
            Self::Integer(it) => write!(f, "{it}"),
        }
    }
}

/// What a `.npy` file says of its array.
pub struct NpyHeader {
    number: Number,
    is_big_endian: bool,
    is_column_major: bool,
    pub shape: Vec<usize>,
    data_len: u64,
}

impl NpyHeader {
    pub const MAGIC: &[u8] = b"\x93NUMPY";
    /// In bytes. NumPy writes a longer header only for records.
    pub const LONGEST: u64 = 10 + u16::MAX as u64;

    /// Gives the bytes that follow it too. npyz's own reader allocates whatever length a header
    /// claims, and takes exponential time over nested brackets.
    pub fn parse(bytes: &[u8]) -> Result<(Self, &[u8])> {
        let bytes = bytes.strip_prefix(Self::MAGIC).context("not a .npy file")?;
        let (len, rest) = match *bytes {
            [1, 0, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
            [2 | 3, 0, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
            [major, minor, _, _, _, _, ..] => {
                bail!("its .npy format {major}.{minor} is not supported; those from 1 to 3 are")
            }
            _ => (u32::MAX, bytes),
        };
        let (header, data) =
            rest.split_at_checked(len as usize).context("it is cut short within its header")?;
        let header = String::from_utf8_lossy(header);
        let damaged = |key: &str| anyhow!("its .npy header has no valid {key:?}");
        // What follows a key of the Python dictionary.
        let field = |key: &str| {
            let after = header.split_once(key).ok_or_else(|| damaged(key))?.1;
            anyhow::Ok(after.trim_start_matches(['\'', '"', ':', ' ']))
        };

        let descr = field("descr")?;
        ensure!(!descr.starts_with('['), "it holds records, not numbers");
        let ty = descr.split_once(['\'', '"']).and_then(|(it, _)| it.parse::<TypeStr>().ok());
        let ty = ty.ok_or_else(|| damaged("descr"))?;
        let is_column_major = match field("fortran_order")? {
            it if it.starts_with("True") => true,
            it if it.starts_with("False") => false,
            _ => return Err(damaged("fortran_order")),
        };
        let shape = tuple(field("shape")?).ok_or_else(|| damaged("shape"))?;

        let number = Number::described_by(&ty)?;
        let len = shape.iter().try_fold(number.1, |len, &dim| len.checked_mul(dim));
        let data_len = len.ok_or_else(|| damaged("shape"))? as u64;
        let is_big_endian = ty.endianness() == Endianness::Big;
        Ok((Self { number, is_big_endian, is_column_major, shape, data_len }, data))
    }

    /// Fails unless `has` bytes are just what the array takes.
    pub fn check_data_len(&self, has: u64) -> Result<()> {
        let len = self.data_len;
        ensure!(
            has >= len,
            "it is cut short: its array takes {len} bytes, and only {has} are there"
        );
        ensure!(has == len, "{} bytes follow its array; a file may hold only one", has - len);
        Ok(())
    }
}

/// Elements as they lie in a file.
struct Array<'a> {
    number: Number,
    is_big_endian: bool,
    is_column_major: bool,
    shape: Vec<usize>,
    /// Exactly as much as the shape takes.
    data: &'a [u8],
}

impl<'a> Array<'a> {
    fn of(tensor: &'a Tensor) -> Result<Self> {
        let (number, shape) = (Number::of(tensor.dtype())?, tensor.shape().to_vec());
        let data = tensor.as_bytes();
        Ok(Self { number, is_big_endian: false, is_column_major: false, shape, data })
    }

    fn from_npy(bytes: &'a [u8]) -> Result<Self> {
        let (header, data) = NpyHeader::parse(bytes)?;
        header.check_data_len(data.len() as u64)?;
        let NpyHeader { number, is_big_endian, is_column_major, shape, .. } = header;
        Ok(Self { number, is_big_endian, is_column_major, shape, data })
    }

    fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        if dtype == DType::BF16 {
            return narrowed(&self.to_tensor(DType::F32)?);
        }
        let (stored, wanted) = (self.number, Number::of(dtype)?);
        ensure!(
            stored == wanted || stored.may_become(wanted),
            "it holds {stored}, but the model wants {dtype}; save it with `.astype(\"{wanted}\")`"
        );
        // To NumPy, any byte but 0 is true.
        let keeps_bits = stored == wanted && dtype != DType::Bool;
        if self.data.is_empty() || keeps_bits && !self.is_big_endian && !self.is_column_major {
            return Ok(Tensor::from_bytes(dtype, &self.shape, self.data)?);
        }
        self.map(
            dtype,
            |bits| if keeps_bits { Some(bits) } else { wanted.bits(stored.value(bits)) },
        )
    }

    /// Does the cast that a model applies to a float64 input, which the run itself cannot do.
    fn cast(&self, dtype: DType) -> Result<Tensor> {
        if self.number.0 != TypeChar::Float || dtype == DType::BF16 {
            return self.to_tensor(dtype);
        }
        let wanted = Number::of(dtype)?;
        self.map(dtype, |bits| match self.number.value(bits) {
            Value::Float(float) => Some(wanted.cast(float)),
            integer => wanted.bits(integer),
        })
    }

    /// Converts the bits of each element, and fails for one that `convert` gives nothing for.
    fn map(&self, dtype: DType, convert: impl Fn(u64) -> Option<u64>) -> Result<Tensor> {
        let mut data = Vec::new();
        let len = self.data.len() / self.number.1 * dtype.size();
        data.try_reserve_exact(len).context("out of memory")?;
        for (index, bits) in self.elements().enumerate() {
            let converted = convert(bits).with_context(|| {
                let value = self.number.value(bits);
                format!("its element {index} is {value}, which does not fit the model's {dtype}")
            })?;
            data.extend(&converted.to_le_bytes()[..dtype.size()]);
        }
        Ok(Tensor::from_bytes(dtype, &self.shape, &data)?)
    }

    /// The bits of each element, in row-major order.
    fn elements(&self) -> impl Iterator<Item = u64> {
        let size = self.number.1;
        let axes = Vec::from_iter(self.shape.iter().copied().filter(|&len| len > 1));
        (0..self.data.len() / size).map(move |mut index| {
            if self.is_column_major {
                let step = |(rest, at), len: &usize| (rest / len, at * len + rest % len);
                index = axes.iter().rev().fold((index, 0), step).1;
            }
            let bytes = self.data[index * size..][..size].iter();
            let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
            if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) }
        })
    }
}

/// An ONNX tensor of float64, which no [`Tensor`] can hold.
#[derive(Message)]
struct Doubles {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(bytes = "vec", optional, tag = "9")]
    raw_data: Option<Vec<u8>>,
    #[prost(double, repeated, tag = "10")]
    double_data: Vec<f64>,
}

impl Doubles {
    fn are_in(bytes: &[u8]) -> bool {
        const FLOAT64: i32 = 11;
        #[derive(Message)]
        struct Header {
            #[prost(int32, tag = "2")]
            data_type: i32,
        }
        Header::decode(bytes).is_ok_and(|header| header.data_type == FLOAT64)
    }

    fn array(&self) -> Result<Array<'_>> {
        let data = self.raw_data.as_deref().unwrap_or(bytemuck::cast_slice(&self.double_data));
        let shape = self.dims.iter().map(|&dim| usize::try_from(dim));
        let shape = shape.collect::<Result<Vec<_>, _>>().context("it has a negative size")?;
        let number = Number(TypeChar::Float, 8);
        let len = shape.iter().try_fold(number.1, |len, &dim| len.checked_mul(dim));
        ensure!(len == Some(data.len()), "its {} bytes do not fit its shape", data.len());
        Ok(Array { number, is_big_endian: false, is_column_major: false, shape, data })
    }
}

/// The Python tuple of sizes that `text` starts with. Python 2 put an `L` after each.
fn tuple(text: &str) -> Option<Vec<usize>> {
    let sizes = text.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}

/// NumPy has no `bf16`, so a file holds it as `f32`, which loses nothing.
fn widened(tensor: &Tensor) -> Result<Tensor> {
    let Ok(narrow) = tensor.as_slice::<bf16>() else { return Ok(tensor.clone()) };
    Ok(Tensor::from_vec(tensor.shape(), narrow.iter().map(|it| it.to_f32()).collect())?)
}

/// An `f32` tensor rounded to `bf16`.
fn narrowed(tensor: &Tensor) -> Result<Tensor> {
    let round = |(index, &value): (usize, &f32)| {
        let rounded = bf16::from_f32(value);
        ensure!(
            rounded.is_finite() == value.is_finite(),
            "its element {index} is {value:?}, which does not fit the model's bf16"
        );
        Ok(rounded)
    };
    let values = tensor.as_slice()?.iter().enumerate().map(round).collect::<Result<_>>()?;
    Ok(Tensor::from_vec(tensor.shape(), values)?)
}

/// Writes a `.npy` file.
pub fn write(file: impl Write, tensor: &Tensor) -> Result<()> {
    match tensor.dtype() {
        DType::F32 => write_npy::<f32>(file, tensor),
        DType::F16 => write_npy::<f16>(file, tensor),
        DType::BF16 => write_npy::<f32>(file, &widened(tensor)?),
        DType::I64 => write_npy::<i64>(file, tensor),
        DType::I32 => write_npy::<i32>(file, tensor),
        DType::U32 => write_npy::<u32>(file, tensor),
        DType::I16 => write_npy::<i16>(file, tensor),
        DType::I8 => write_npy::<i8>(file, tensor),
        DType::U8 => write_npy::<u8>(file, tensor),
        DType::Bool => write_npy::<bool>(file, tensor),
        other => bail!("{other} has no .npy form"),
    }
}

fn write_npy<T: Element + AutoSerialize>(file: impl Write, tensor: &Tensor) -> Result<()> {
    let shape: Vec<_> = tensor.shape().iter().map(|&dim| dim as u64).collect();
    let mut writer =
        npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(tensor.as_slice::<T>()?.iter().copied())?;
    Ok(writer.finish()?)
}
