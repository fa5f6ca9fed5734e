//! The limits with which an adapter's device is opened.

use crate::kernel::Limits;

pub(super) fn requested_limits(adapter: &wgpu::Adapter) -> wgpu::Limits {
    // Built-in kernels keep within WebGPU's defaults. Users' may take all that compute has.
    let offered = adapter.limits();
    wgpu::Limits {
        max_buffer_size: offered.max_buffer_size.min(isize::MAX as u64),
        max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
        max_compute_workgroup_size_x: offered.max_compute_workgroup_size_x,
        max_compute_workgroup_size_y: offered.max_compute_workgroup_size_y,
        max_compute_invocations_per_workgroup: offered.max_compute_invocations_per_workgroup,
        max_compute_workgroup_storage_size: offered.max_compute_workgroup_storage_size,
        max_storage_buffers_per_shader_stage: offered.max_storage_buffers_per_shader_stage,
        max_buffers_and_acceleration_structures_per_shader_stage: offered
            .max_buffers_and_acceleration_structures_per_shader_stage,
        max_bind_groups: offered.max_bind_groups,
        ..wgpu::Limits::defaults().or_worse_values_from(&offered)
    }
}

pub(super) fn kernel_limits(limits: &wgpu::Limits, features: wgpu::Features) -> Limits {
    Limits {
        workgroup_size: [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ],
        invocations: limits.max_compute_invocations_per_workgroup,
        workgroup_bytes: limits.max_compute_workgroup_storage_size,
        workgroups: [limits.max_compute_workgroups_per_dimension; 3],
        groups: limits.max_bind_groups,
        storage_buffers: limits.max_storage_buffers_per_shader_stage,
        // One is kept for folding a launch.
        uniform_buffers: limits.max_uniform_buffers_per_shader_stage - 1,
        uniform_bytes: limits.max_uniform_buffer_binding_size as usize,
        f16: features.contains(wgpu::Features::SHADER_F16),
        subgroups: features.contains(wgpu::Features::SUBGROUP),
        takes_wgsl: true,
        cuts_loops_short: false,
    }
}

/// The side of the largest square cooperative matrices that multiply `f16` into sums of `f32`.
pub(super) fn matrix_edge(adapter: &wgpu::Adapter) -> Option<usize> {
    use wgpu::CooperativeScalarType::{F16, F32};
    use wgpu::Features;
    let needed =
        Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16 | Features::SUBGROUP;
    if cfg!(target_family = "wasm") || !adapter.features().contains(needed) {
        return None;
    }
    let offered = adapter.cooperative_matrix_properties();
    let has = |edge: u32| {
        offered.iter().any(|it| {
            [it.m_size, it.n_size, it.k_size] == [edge; 3] && (it.ab_type, it.cr_type) == (F16, F32)
        })
    };
    [16, 8].into_iter().find(|&edge| has(edge)).map(|edge| edge as usize)
}
