// Makes two elements of each byte, the low half first. A signed `Out` extends their signs.
struct Params {
    count: u32,
}

fn element(i: u32) -> Out {
    return extractBits(Out(bytes[i / 8u]), i % 8u * 4u, 4u);
}
