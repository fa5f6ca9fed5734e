struct Params {
    count: u32,
    channels: u32,
    plane: u32,
    epsilon: f32,
}

fn element(i: u32) -> f32 {
    let channel = i / params.plane % params.channels;
    let factor = scale[channel] / sqrt(variance[channel] + params.epsilon);
    return (data[i] - mean[channel]) * factor + bias[channel];
}
