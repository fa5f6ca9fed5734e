// Functions that take pointers to storage, uniform and workgroup memory.
requires unrestricted_pointer_parameters;

struct Results {
    invocations: atomic<u32>,
    sums: array<u32>,
}

override SCALE: u32 = 1;

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<uniform> weights: array<vec4u, 2>;
@group(0) @binding(2) var<storage, read_write> out: Results;
var<workgroup> terms: array<u32, 4>;
var<workgroup> total: atomic<u32>;

fn weighted(values: ptr<storage, array<u32>>, by: ptr<uniform, vec4u>, i: u32) -> u32 {
    return SCALE * (*values)[i] * (*by)[i];
}

fn put(to: ptr<workgroup, u32>, value: u32) {
    *to = value;
}

fn add_up(sum: ptr<workgroup, atomic<u32>>, term: ptr<workgroup, u32>) -> u32 {
    workgroupBarrier();
    atomicAdd(sum, *term);
    workgroupBarrier();
    return atomicLoad(sum);
}

fn finish(results: ptr<storage, Results, read_write>, i: u32, sum: u32, is_first: bool) {
    atomicAdd(&(*results).invocations, 1u);
    if is_first {
        store(&(*results).sums, i, sum);
    }
}

fn store(sums: ptr<storage, array<u32>, read_write>, i: u32, sum: u32) {
    (*sums)[arrayLength(sums) - 1 - i] = sum;
}

@compute @workgroup_size(4)
fn main(@builtin(local_invocation_index) i: u32, @builtin(workgroup_id) group: vec3u) {
    put(&terms[i], weighted(&x, &weights[min(i + 1, 1u)], i));
    let sum = add_up(&total, &terms[3 - i]);
    finish(&out, i, sum + arrayLength(&x), group.x == 0);
}
