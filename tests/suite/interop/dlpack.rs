//! DLPack, as a consumer meets it. `scripts/python/check_dlpack.py` has NumPy be that consumer.

use std::mem::offset_of;
use std::slice;

use compnode::dlpack::*;

use super::on;
use crate::harness::*;

tests!(the_layout_is_the_published_one, a_host_tensor_is_lent_for_reading);

conformance!(
    a_loan_describes_its_tensor,
    a_loan_follows_queued_work_and_is_pinned_until_deleted,
    a_spoilt_tensor_is_not_lent,
);

/// The device's type and number in DLPack, if its memory can be lent.
fn device_of(node: &CompNode) -> Option<DLDevice> {
    let (device_type, device_id) = match node.locator().device_type() {
        DeviceType::Cpu | DeviceType::Multithread => (1, 0),
        DeviceType::Cuda => (2, node.locator().device()),
        DeviceType::Rocm => (10, node.locator().device()),
        _ => return None,
    };
    Some(DLDevice { device_type, device_id })
}

/// Reads a loan without the runtime: on a card, through the driver and on a stream of its own.
fn read(node: &CompNode, lent: &DLTensor, len: usize) -> Vec<u8> {
    if lent.device.device_type == 1 {
        // SAFETY: the loan has this many bytes.
        return unsafe { slice::from_raw_parts(lent.data.cast(), len) }.to_vec();
    }
    node.activate().unwrap();
    read_from_card(lent, len)
}

#[cfg(target_os = "linux")]
fn read_from_card(lent: &DLTensor, len: usize) -> Vec<u8> {
    use std::ffi::c_void;
    use std::mem::transmute;
    type Handle = *mut c_void;
    const NON_BLOCKING: u32 = 1;

    let (library, names) = match lent.device.device_type {
        2 => (
            c"libcuda.so.1",
            [
                c"cuStreamCreate",
                c"cuMemcpyDtoHAsync_v2",
                c"cuStreamSynchronize",
                c"cuStreamDestroy_v2",
            ],
        ),
        _ => (
            c"libamdhip64.so",
            [
                c"hipStreamCreateWithFlags",
                c"hipMemcpyDtoHAsync",
                c"hipStreamSynchronize",
                c"hipStreamDestroy",
            ],
        ),
    };
    let (mut bytes, mut stream) = (vec![0u8; len], std::ptr::null_mut());
    // SAFETY: the types are those of both vendors' headers, and the loan has this many bytes.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let found = names.map(|name| libc::dlsym(library, name.as_ptr()));
        assert!(!found.iter().any(|it| it.is_null()), "{names:?} are {found:?}");
        let create: extern "C" fn(&mut Handle, u32) -> i32 = transmute(found[0]);
        let copy: extern "C" fn(*mut u8, Handle, usize, Handle) -> i32 = transmute(found[1]);
        let ends: [extern "C" fn(Handle) -> i32; 2] = transmute([found[2], found[3]]);
        assert_eq!(create(&mut stream, NON_BLOCKING), 0);
        assert_eq!(copy(bytes.as_mut_ptr(), lent.data, len, stream), 0);
        assert_eq!(ends.map(|end| end(stream)), [0, 0]);
    }
    bytes
}

#[cfg(not(target_os = "linux"))]
fn read_from_card(_: &DLTensor, _: usize) -> Vec<u8> {
    panic!("the test knows the drivers' names only on Linux")
}

/// The offsets that a C compiler gives `dlpack.h` where pointers have 64 bits.
async fn the_layout_is_the_published_one() -> Result<()> {
    macro_rules! assert_layout {
        ($($type:ty: $size:literal { $($field:ident: $offset:literal),* })*) => {$(
            assert_eq!(size_of::<$type>(), $size);
            $(assert_eq!(offset_of!($type, $field), $offset);)*
        )*};
    }
    assert_layout! {
        DLPackVersion: 8 { major: 0, minor: 4 }
        DLDevice: 8 { device_type: 0, device_id: 4 }
        DLDataType: 4 { code: 0, bits: 1, lanes: 2 }
        DLTensor: 48 { data: 0, device: 8, ndim: 16, dtype: 20, shape: 24, strides: 32, byte_offset: 40 }
        DLManagedTensor: 64 { dl_tensor: 0, manager_ctx: 48, deleter: 56 }
        DLManagedTensorVersioned: 80 { version: 0, manager_ctx: 8, deleter: 16, flags: 24, dl_tensor: 32 }
    }
    Ok(())
}

async fn a_host_tensor_is_lent_for_reading() -> Result<()> {
    let tensor = vector(&[1.5f32, 2.5]);
    assert_fails!(tensor.to_dlpack().into_raw_legacy(), Unsupported, "read-only");
    let (address, lent) = (tensor.as_bytes().as_ptr(), tensor.to_dlpack().into_raw().as_ptr());
    drop(tensor);
    // SAFETY: the loan lasts until its deleter is called.
    unsafe {
        assert_eq!(((*lent).flags, (*lent).dl_tensor.data.cast_const().cast()), (1, address));
        assert_eq!(*address.cast::<[f32; 2]>(), [1.5, 2.5]);
        (*lent).deleter.unwrap()(lent);
    }
    Ok(())
}

async fn a_loan_describes_its_tensor(node: CompNode) -> Result<()> {
    let Some(device) = device_of(&node) else {
        assert_fails!(on(&node, &[1])?.to_dlpack().await, Unsupported, &node.to_string());
        return Ok(());
    };
    let cases: [(_, _, &[usize], &[i64]); _] = [
        (DType::F32, (2, 32), &[2, 3, 4], &[12, 4, 1]),
        (DType::F16, (2, 16), &[3, 1], &[1, 1]),
        (DType::BF16, (4, 16), &[3, 1], &[1, 1]),
        (DType::I64, (0, 64), &[], &[]),
        (DType::I32, (0, 32), &[2, 0, 3], &[3, 3, 1]),
        (DType::U32, (1, 32), &[5], &[1]),
        (DType::I16, (0, 16), &[5], &[1]),
        (DType::I8, (0, 8), &[5], &[1]),
        (DType::U8, (1, 8), &[5], &[1]),
        (DType::Bool, (6, 8), &[5], &[1]),
    ];
    for (dtype, (code, bits), shape, strides) in cases {
        let bytes = pattern(shape.iter().product::<usize>() * dtype.size(), 1);
        let tensor = DeviceTensor::from_host(&node, &Tensor::from_bytes(dtype, shape, &bytes)?)?;
        assert_eq!(tensor.to_dlpack().await?.device(), device);
        let versioned = tensor.to_dlpack().await?.into_raw().as_ptr();
        let legacy = tensor.to_dlpack().await?.into_raw_legacy()?.as_ptr();
        // SAFETY: each loan lasts until its deleter is called.
        unsafe {
            assert_eq!(((*versioned).version.major, (*versioned).flags), (1, 0));
            for it in [&(*versioned).dl_tensor, &(*legacy).dl_tensor] {
                let sizes = |at| slice::from_raw_parts::<i64>(at, it.ndim as usize);
                assert_eq!((it.device, it.dtype), (device, DLDataType { code, bits, lanes: 1 }));
                assert!(sizes(it.shape).iter().map(|&size| size as usize).eq(shape.to_vec()));
                assert_eq!((sizes(it.strides), it.byte_offset), (strides, 0));
                assert_eq!(it.data.is_null(), bytes.is_empty());
                assert!(bytes.is_empty() || read(&node, it, bytes.len()) == bytes);
            }
            (*versioned).deleter.unwrap()(versioned);
            (*legacy).deleter.unwrap()(legacy);
        }
    }
    assert_eq!(node.memory_status().used, 0);
    Ok(())
}

async fn a_loan_follows_queued_work_and_is_pinned_until_deleted(node: CompNode) -> Result<()> {
    const LEN: usize = 4096;
    if device_of(&node).is_none() {
        return Ok(());
    }
    let other = if node.locator().device_type().is_cpu() {
        CompNode::load("cpu1").await?
    } else {
        node.change_stream(1).await?
    };
    let tensor = DeviceTensor::new(node.alloc(LEN)?, DType::U8, [LEN])?;
    let graph = Graph::new(&other);
    let mut copier = graph.compile([("y", graph.input("x", DType::U8, [LEN])?)])?;

    // Another stream is yet to read it, and then yet to write it.
    let gate = Gate::before(&other).await?;
    let (reading, export) = (copier.run([("x", &tensor)]), lend_behind(gate, &tensor));
    export.await?;
    assert!(reading.is_ready());
    let gate = Gate::before(&other).await?;
    copier.execute_into([("x", vector(&pattern(LEN, 2)))], [("y", &tensor)])?;
    let lent = lend_behind(gate, &tensor).await?.into_raw().as_ptr();

    drop((tensor, copier, graph));
    let churn = (0..8).map(|_| node.alloc(LEN)).collect::<Result<Vec<_>>>()?;
    drop(churn);
    node.coalesce_memory().await?;
    assert!(node.memory_status().used >= LEN as u64);
    // SAFETY: the loan lasts until its deleter is called, which any thread may do.
    unsafe {
        assert_eq!(read(&node, &(*lent).dl_tensor, LEN), pattern(LEN, 2));
        let lent = std::sync::atomic::AtomicPtr::new(lent);
        let delete = move || {
            let lent = lent.into_inner();
            (*lent).deleter.unwrap()(lent);
        };
        std::thread::spawn(delete).join().unwrap();
    }
    assert_eq!(node.memory_status().used, 0);
    Ok(())
}

/// Asks for a loan, which must wait for the work that `gate` holds back.
fn lend_behind(gate: Gate, tensor: &DeviceTensor) -> Pending<Export> {
    let export = tensor.to_dlpack();
    assert!(!export.is_ready());
    gate.open();
    export
}

async fn a_spoilt_tensor_is_not_lent(node: CompNode) -> Result<()> {
    if device_of(&node).is_some() {
        let graph = Graph::new(&node);
        let x = graph.input("x", DType::I32, [1])?;
        let outputs = graph.compile([("y", x.div(&x)?)])?.execute([("x", vector(&[0]))])?;
        assert_fails!(outputs["y"].to_dlpack().await, Execution, "divided by zero");
        assert_fails!(outputs["y"].to_host().await, Execution, "divided by zero");
    }
    Ok(())
}
