// The error function, which WGSL lacks.
fn erf(x: f32) -> f32 {
    if is_nan(x) {
        return x;
    }
    let size = min(abs(x), 6.0);
    let square = size * size;
    if size < 0.25 {
        // The Taylor series keeps its relative accuracy near zero.
        return x * (1.1283792 + square * (-0.3761264 + square * (0.11283792 - square * 0.02686617)));
    }
    // Abramowitz and Stegun, 7.1.26: within 1.5e-7.
    let t = 1.0 / (1.0 + 0.3275911 * size);
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return sign(x) * (1.0 - tail * exp(-square));
}
