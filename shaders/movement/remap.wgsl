// Each axis, innermost first, is its length in `a`, its length in the output, and the start of its
// table of sources, if it has one.
struct Params {
    count: u32,
    rank: u32,
    axes: array<vec4<u32>, 12>,
}

const NONE = ~0u;

fn element(i: u32) -> Out {
    var rest = i;
    var offset = 0u;
    var stride = 1u;
    for (var index = 0u; index < params.rank; index++) {
        let axis = params.axes[index];
        var source = rest % axis.y;
        if axis.z != NONE {
            source = tables[axis.z + source];
        }
        if source == NONE {
            return load_filler(0u);
        }
        offset += source * stride;
        stride *= axis.x;
        rest /= axis.y;
    }
    return load_a(offset);
}
