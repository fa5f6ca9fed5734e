// Adds `x[i] * y` to each `sums[i]`. CUDA and HIP fuse a multiply and an add only where asked to.
fn with_products(sums: mat4x4<f32>, x: vec4<f32>, y: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(x.xxxx, y, sums[0]), fma(x.yyyy, y, sums[1]), fma(x.zzzz, y, sums[2]), fma(x.wwww, y, sums[3]));
}
