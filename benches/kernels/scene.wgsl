// A kernel of ordinary size, to time the compiler: a ray marcher, with shadows and fog.
const STEPS = 48;
const FAR = 20.0;
const SUN = vec3(0.6, 0.7, -0.4);

struct Hit { gap: f32, albedo: f32 }

fn sphere(p: vec3f, centre: vec3f, radius: f32) -> f32 {
    return distance(p, centre) - radius;
}

fn cuboid(p: vec3f, centre: vec3f, half: vec3f) -> f32 {
    let beyond = abs(p - centre) - half;
    let inside = min(max(beyond.x, max(beyond.y, beyond.z)), 0);
    return length(max(beyond, vec3f())) + inside;
}

fn nearer(a: Hit, b: Hit) -> Hit {
    if a.gap < b.gap {
        return a;
    }
    return b;
}

fn scene(p: vec3f) -> Hit {
    let tile = (i32(floor(p.x)) + i32(floor(p.z))) & 1;
    var hit = Hit(p.y + 1, 0.3 + 0.4 * f32(tile));
    hit = nearer(hit, Hit(sphere(p, vec3(-1, 0, 4), 1), 0.9));
    hit = nearer(hit, Hit(cuboid(p, vec3(1.5, -0.3, 5), vec3(0.7)), 0.6));
    return hit;
}

fn normal(p: vec3f) -> vec3f {
    var slope = vec3f();
    for (var corner = 0u; corner < 4; corner++) {
        let bits = vec3((corner + 3) >> 1, corner >> 1, corner) & vec3(1);
        let away = 2 * vec3f(bits) - 1;
        slope += away * scene(p + 0.001 * away).gap;
    }
    return normalize(slope);
}

fn shadow(p: vec3f) -> f32 {
    var light = 1.0;
    var along = 0.05;
    for (var step = 0; step < STEPS && along < FAR; step++) {
        let gap = scene(p + along * SUN).gap;
        if gap < 0.001 {
            return 0;
        }
        light = min(light, 8 * gap / along);
        along += gap;
    }
    return light;
}

fn sky(ray: vec3f) -> f32 {
    let glow = pow(saturate(dot(ray, SUN)), 16);
    return mix(0.8, 0.5, saturate(ray.y)) + glow;
}

fn shade(ray: vec3f, along: f32, albedo: f32) -> f32 {
    let p = along * ray;
    let facing = normal(p);
    let diffuse = saturate(dot(facing, SUN)) * shadow(p);
    let ambient = 0.15 + 0.1 * facing.y;
    let shine = pow(saturate(dot(reflect(ray, facing), SUN)), 32);
    let lit = albedo * (diffuse + ambient) + shine * diffuse;
    return mix(sky(ray), lit, exp(-0.002 * along * along));
}

fn march(ray: vec3f) -> f32 {
    var along = 0.0;
    var hit: Hit;
    for (var step = 0; step < STEPS; step++) {
        hit = scene(along * ray);
        if hit.gap < 0.001 * along || along > FAR {
            break;
        }
        along += hit.gap;
    }
    if along > FAR {
        return sky(ray);
    }
    return shade(ray, along, hit.albedo);
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let size = vec2(params.width, params.height);
    if any(id.xy >= size) {
        return;
    }
    let i = id.y * size.x + id.x;
    let on_screen = (2 * vec2f(id.xy) + 1 - vec2f(size)) / f32(size.y);
    let ray = normalize(vec3(on_screen.x, -on_screen.y, 1.5));
    let brightness = sqrt(saturate(march(ray)));
    output[i] = mix(input[i], brightness, params.factor);
}
