//! A shader's pipeline, and its bind groups.

use wgpu::BufferUsages as Usage;

use super::device::create_buffer;
use crate::kernel::{Binding, Shader, Space, subgroups};

#[derive(Clone)]
pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    /// One for each group up to the last that is used.
    layouts: Vec<wgpu::BindGroupLayout>,
}

impl Pipeline {
    pub fn new(
        device: &wgpu::Device,
        shader: &Shader,
        cache: Option<&wgpu::PipelineCache>,
    ) -> Self {
        #[cfg(test)]
        super::tests::note_made("shader");
        let label = Some(&*shader.name);
        let groups = shader.bindings.iter().map(|binding| binding.group + 1).max().unwrap_or(0);
        let layouts: Vec<_> =
            (0..groups).map(|group| group_layout(device, shader, group)).collect();
        let source = wgpu::ShaderSource::Wgsl(match shader.has_subgroups {
            true if cfg!(target_family = "wasm") => {
                [subgroups::DIRECTIVES, &shader.source].concat().into()
            }
            _ => (*shader.source).into(),
        });
        let constants: Vec<_> =
            shader.overrides.iter().map(|(key, bits)| (&**key, f64::from_bits(*bits))).collect();
        // Tests keep the checks, unless they are optimised.
        let is_checked = !shader.is_trusted || cfg!(debug_assertions);
        let checks = wgpu::ShaderRuntimeChecks {
            bounds_checks: is_checked,
            force_loop_bounding: is_checked,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        // SAFETY: a trusted shader's indices are in range, and its loops end.
        let module = unsafe {
            device.create_shader_module_trusted(
                wgpu::ShaderModuleDescriptor { label, source },
                checks,
            )
        };
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &layouts.iter().map(Some).collect::<Vec<_>>(),
                immediate_size: 0,
            })),
            module: &module,
            entry_point: Some(&shader.entry),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &constants,
                zero_initialize_workgroup_memory: is_checked,
            },
            cache,
        });
        Self { raw, layouts }
    }

    /// The bind groups for `resources`, which are in the order of the shader's bindings.
    pub fn bind(
        &self,
        device: &wgpu::Device,
        shader: &Shader,
        resources: &[wgpu::BindingResource<'_>],
    ) -> Vec<wgpu::BindGroup> {
        let bind = |(group, layout)| {
            let members = shader.bindings.iter().zip(resources).filter(|(it, _)| it.group == group);
            let entries: Vec<_> = members
                .map(|(it, resource)| wgpu::BindGroupEntry {
                    binding: it.index,
                    resource: resource.clone(),
                })
                .collect();
            #[cfg(test)]
            super::tests::note_made("bind group");
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some(&shader.name),
                layout,
                entries: &entries,
            })
        };
        (0..).zip(&self.layouts).map(bind).collect()
    }
}

/// A kernel of the backend's own, bound for good to one small buffer.
pub(super) struct FixedKernel {
    pub buffer: wgpu::Buffer,
    pub pipeline: wgpu::ComputePipeline,
    pub bindings: Vec<wgpu::BindGroup>,
}

impl FixedKernel {
    /// The buffer has `len` bytes, and is the only binding in `source`.
    pub fn new(device: &wgpu::Device, name: &str, source: &str, len: usize) -> Self {
        let shader = Shader {
            name: name.into(),
            source: source.into(),
            entry: "main".into(),
            overrides: Vec::new(),
            bindings: vec![Binding { group: 0, index: 0, space: Space::ReadWrite }],
            has_params: false,
            raises_faults: false,
            may_run_long: false,
            is_trusted: false,
            has_subgroups: false,
            binds_quads: false,
            parsed: Default::default(),
            native: Default::default(),
        };
        let buffer = create_buffer(device, len, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let pipeline = Pipeline::new(device, &shader, None);
        let bindings = pipeline.bind(device, &shader, &[buffer.as_entire_binding()]);
        Self { buffer, pipeline: pipeline.raw, bindings }
    }
}

fn group_layout(device: &wgpu::Device, shader: &Shader, group: u32) -> wgpu::BindGroupLayout {
    let members = shader.bindings.iter().filter(|binding| binding.group == group);
    let entries: Vec<_> = members
        .map(|binding| wgpu::BindGroupLayoutEntry {
            binding: binding.index,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match binding.space {
                    Space::Uniform => wgpu::BufferBindingType::Uniform,
                    space => wgpu::BufferBindingType::Storage { read_only: space == Space::Read },
                },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        })
        .collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: Some(&shader.name),
        entries: &entries,
    })
}
