//! Parsing, printing and resolving locators.

use crate::harness::*;

const HAS_THREADS: bool = !cfg!(target_family = "wasm");

tests!(
    every_row_of_the_table,
    wgpu_joins_the_grammar,
    only_printable_locators_can_be_built,
    loading_takes_what_people_type,
    device_maps_apply_once,
    xpu_follows_its_setting,
    gpu_falls_back_to_wgpu_only_if_allowed,
    absent_devices_list_the_present_ones,
);

/// The table has MegEngine's results, and a `quirk` wherever ours are to differ.
async fn every_row_of_the_table() -> Result<()> {
    let rows: Vec<_> = include_str!("../data/locators.tsv").lines().skip(1).collect();
    assert!(rows.len() > 100);
    for row in rows {
        let cells: Vec<_> = row.split('\t').collect();
        let [text, result, device_type, device, stream, printed, quirk] = cells[..] else {
            panic!("{row:?} is not a row");
        };
        let expected = match (result, quirk.split_once("should parse as stream ")) {
            (_, Some((_, stream))) => Some(["gpu", "0", stream, text]),
            ("ok", None) if quirk.is_empty() => Some([device_type, device, stream, printed]),
            _ => None,
        };
        let Some(expected) = expected else {
            assert_fails!(Locator::parse(text), Invalid, &format!("bad locator {text:?}"));
            continue;
        };
        let locator = Locator::parse(text)?;
        let (device, stream) = (locator.device().to_string(), locator.stream().to_string());
        assert_eq!(
            [locator.device_type().name(), &device, &stream, &locator.to_string()],
            expected
        );
        assert_eq!(locator.to_string().parse::<Locator>()?, locator);
    }
    Ok(())
}

async fn wgpu_joins_the_grammar() -> Result<()> {
    for (text, printed) in [("wgpu0", "wgpu0:0"), ("wgpu1:2", "wgpu1:2"), ("wgpux", "wgpux:0")] {
        assert_eq!(Locator::parse(text)?.to_string(), printed);
    }
    for text in ["wgpu", "wgpu:1", "wgpu:default", "webgpu0"] {
        assert_fails!(Locator::parse(text), Invalid);
    }
    Ok(())
}

async fn only_printable_locators_can_be_built() -> Result<()> {
    let mut built = 0;
    for device_type in
        [DeviceType::Unspecified, DeviceType::Cuda, DeviceType::Cpu, DeviceType::Multithread]
    {
        for device in [-1026, -1025, -1024, -2, -1, 0, 7] {
            for locator in (-4..=2).flat_map(|stream| Locator::new(device_type, device, stream)) {
                assert_eq!(Locator::parse(&locator.to_string())?, locator);
                built += 1;
            }
        }
    }
    // Three types of three devices and six streams; `cpu:default`; three pools of two sizes.
    assert_eq!(built, 3 * 3 * 6 + 1 + 3 * 2);
    Ok(())
}

async fn loading_takes_what_people_type() -> Result<()> {
    let pool = format!("multithread{}:0", device_count(DeviceType::Cpu).await);
    let all_cores = if HAS_THREADS { &pool } else { "cpu0:1023" };
    assert_eq!(devices().await.present[0].locator.to_string(), all_cores);
    assert_eq!(CompNode::load("cpu").await?.to_string(), all_cores);
    for (typed, logical) in [
        (" CPU0\n", "cpu0:0"),
        ("cpu", all_cores),
        ("GPU", "gpux:0"),
        ("cuda", "gpux:0"),
        ("cuda:1", "gpu1:0"),
        ("WebGPU", "wgpux:0"),
        ("wgpu", "wgpux:0"),
        ("Multithread:Default:3", "multithread:default:3"),
    ] {
        assert_eq!(resolve(typed).await?.logical.to_string(), logical);
    }
    assert_fails!(CompNode::load("gpu:1").await, Invalid, "ambiguous", "gpu1", "gpu0:1");
    assert_fails!(CompNode::load("gpu0:copy").await, Invalid, "change_stream");
    for typed in ["", "cuda:", "tpu0", "cpu0 1", "autox", "ｃｐｕ0"] {
        assert_fails!(CompNode::load(typed).await, Invalid, &format!("{typed:?}"));
    }

    for (typed, threaded) in [("cpux:3", "cpu0:3"), ("multithread2:1", "multithread2:1")] {
        let expected = if HAS_THREADS { threaded } else { "cpu0:1023" };
        assert_eq!(CompNode::load(typed).await?.to_string(), expected);
    }
    assert_eq!(CompNode::load("cpu:default").await?.to_string(), "cpu:default");
    Ok(())
}

async fn device_maps_apply_once() -> Result<()> {
    let rocm = DeviceType::Rocm;
    for (from, to) in [(-1, 2), (2, 3), (3, 4)] {
        assert_eq!(config::set_device_map(rocm, from, Some(to))?, None);
    }
    for (logical, physical) in
        [("rocmx:1", "rocm2:1"), ("rocm2", "rocm3:0"), ("rocm0", "rocm0:0"), ("atlasx", "atlas0:0")]
    {
        assert_eq!(resolve(logical).await?.physical.to_string(), physical);
    }
    assert_fails!(config::set_device_map(rocm, 0, Some(-1)), Invalid, "negative");
    for (from, to) in [(-1, 2), (2, 3), (3, 4)] {
        assert_eq!(config::set_device_map(rocm, from, None)?, Some(to));
    }

    // A node loaded before a change does not answer for its locator afterwards.
    if HAS_THREADS {
        let before = CompNode::load("cpu7").await?;
        config::set_device_map(DeviceType::Cpu, 7, Some(1))?;
        let after = CompNode::load("cpu7").await;
        config::set_device_map(DeviceType::Cpu, 7, None)?;
        assert_eq!([before.to_string(), after?.to_string()], ["cpu7:0", "cpu1:0"]);
    }
    Ok(())
}

async fn xpu_follows_its_setting() -> Result<()> {
    assert_fails!(config::set_xpu_type(Some(DeviceType::Unspecified)), Invalid);
    config::set_xpu_type(Some(DeviceType::Atlas))?;
    assert_eq!(resolve("xpu1:2").await?.physical.to_string(), "atlas1:2");
    assert_eq!(device_count(DeviceType::Unspecified).await, device_count(DeviceType::Atlas).await);

    assert_eq!(config::set_xpu_type(Some(DeviceType::Cpu))?, Some(DeviceType::Atlas));
    assert_eq!(resolve("xpu").await?.physical, resolve("cpu0").await?.physical);
    assert_eq!(resolve("auto").await?, resolve("cpu").await?);
    Ok(())
}

async fn gpu_falls_back_to_wgpu_only_if_allowed() -> Result<()> {
    let Some(gpu) = gpu().await else { return Ok(()) };
    if delegated_without_cuda() {
        return Ok(());
    }
    let present = devices().await.present;
    if present.iter().any(|device| device.locator == gpu.locator() && device.is_software) {
        assert!(CompNode::load("xpu").await?.locator().device_type().is_cpu());
        assert_fails!(CompNode::load("gpu0").await, DeviceNotFound, "software adapter");
    }

    config::set_allow_software_adapters(true);
    for typed in ["xpu", "auto", "gpu0", "cuda"] {
        let node = CompNode::load(typed).await?;
        assert_eq!(node.locator(), gpu.locator());
        let x = vector(&[1.5f32, -2.0]);
        assert_eq!(compute(&node, &[&x], |v| v[0].relu()).await?, vector(&[1.5f32, 0.0]));
    }

    config::set_gpu_fallback(false);
    let reason = if cfg!(target_family = "wasm") { "no `cuda` backend" } else { "CUDA" };
    assert_fails!(CompNode::load("gpu0").await, DeviceNotFound, "gpu0", reason);
    assert_eq!(CompNode::load("xpu").await?.locator(), gpu.locator());
    Ok(())
}

async fn absent_devices_list_the_present_ones() -> Result<()> {
    let Devices { present, absent, .. } = devices().await;
    for locator in ["wgpu63", "gpu63", "rocm63", "cambricon63", "atlas63"] {
        for device in &present {
            assert_fails!(CompNode::load(locator).await, DeviceNotFound, locator, &device.name);
        }
    }
    assert!(present[0].locator.device_type().is_cpu());
    for vendor in [DeviceType::Rocm, DeviceType::Cambricon, DeviceType::Atlas] {
        let reason = absent.iter().find(|it| it.device_type == vendor).map(|it| &it.reason);
        assert_ne!(reason.is_some(), present.iter().any(|it| it.locator.device_type() == vendor));
        if vendors().all(|built| built != vendor) {
            assert!(reason.unwrap().contains(&format!("`{vendor}`")), "{reason:?}");
        }
    }
    Ok(())
}
