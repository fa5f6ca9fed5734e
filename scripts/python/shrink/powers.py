"""Has JavaScript compute the powers of five with which Rust parses floats.

The table is 10 kB that gzip cannot shorten, and takes a millisecond to compute.
"""

import subprocess

from .binary import Module

# The leading 128 bits of each power, high word first. The first few reciprocals are rounded up.
COMPUTE = b"""
function powersOfFive() {
    const words = [];
    for (let exponent = -342n; exponent <= 308n; exponent++) {
        let power = exponent < 0n ? (1n << 1024n) / 5n ** -exponent : (5n ** exponent) << 128n;
        power >>= BigInt(power.toString(2).length - 128);
        if (exponent >= -27n && exponent < 0n) power++;
        words.push(power >> 64n, power);
    }
    return new Uint8Array(BigUint64Array.from(words).buffer);
}
"""
START = b"wasm.__wbindgen_start(thread_stack_size);\n"
RESTORE = b"new Uint8Array(wasm.memory.buffer).set(powersOfFive(), wasm.powersOfFive.value);\n"


def leave_to_javascript(module: Module, javascript: bytes) -> bytes:
    """Zeroes the table in the module, and gives JavaScript that writes it back after the start.

    It is sought as the bytes that this very code computes, so any other table is left alone.
    """
    table = subprocess.check_output(
        ["node"], input=COMPUTE + b"process.stdout.write(powersOfFive())"
    )
    if javascript.count(START) != 1 or (address := module.erase_data(table)) is None:
        return javascript
    # The two builds share their JavaScript, so each says where its table is.
    module.export_constant(b"powersOfFive", address)
    return javascript.replace(START, START + RESTORE) + COMPUTE
