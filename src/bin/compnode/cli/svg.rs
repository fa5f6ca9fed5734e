//! `plan --svg`: each node's arena, with commands across and addresses up.

use compnode::{NodeMemory, PlanReport};

use super::text::printable;

const LEFT: f64 = 84.0;
const WIDTH: f64 = 1200.0;
const HEIGHT: f64 = 320.0;
/// A chart with its heading and its axis.
const PITCH: f64 = HEIGHT + 110.0;
const COLOURS: [&str; 6] = ["#4e9f96", "#e3a857", "#6b8fc9", "#d9826f", "#9bb560", "#a684bf"];

pub fn memory_chart(plan: &PlanReport) -> String {
    let used: Vec<_> = plan.memory.iter().filter(|memory| !memory.blocks.is_empty()).collect();
    let (width, height) = (LEFT + WIDTH + 30.0, PITCH * used.len().max(1) as f64);
    let mut lines = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#223">"##
        ),
        format!(r##"<rect width="{width}" height="{height}" fill="#fff"/>"##),
    ];
    for (index, memory) in used.into_iter().enumerate() {
        lines.push(format!(r#"<g transform="translate({LEFT} {})">"#, PITCH * index as f64 + 60.0));
        chart(plan, memory, &mut lines);
        lines.push("</g>".into());
    }
    lines.join("\n") + "\n</svg>\n"
}

fn chart(plan: &PlanReport, memory: &NodeMemory, lines: &mut Vec<String>) {
    let (commands, arena) = (plan.commands.len(), memory.arena_bytes.max(1));
    let x = |command: usize| WIDTH * command as f64 / commands as f64;
    let y = |bytes: usize| HEIGHT * (1.0 - bytes as f64 / arena as f64);
    lines.push(format!(
        r#"<text y="-34" font-size="17" font-weight="bold">{}: an arena of {}</text>"#,
        escaped(&memory.node.to_string()),
        size(memory.arena_bytes),
    ));
    lines.push(format!(
        r#"<text y="-14">Each block is a value, at its address for as long as it is needed. The line is their sum, at most {}. Constants take {} more.</text>"#,
        size(memory.peak_live_bytes),
        size(memory.constant_bytes),
    ));
    for bytes in ticks(arena, 6) {
        let (y, label) = (y(bytes), size(bytes));
        lines.push(format!(r##"<path d="M-4 {y:.1}H{WIDTH}" stroke="#dde"/>"##));
        lines.push(format!(r#"<text x="-8" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#));
    }
    for command in ticks(commands, 14) {
        let x = x(command);
        lines.push(format!(r##"<path d="M{x:.1} {HEIGHT}v5" stroke="#223"/>"##));
        lines.push(format!(
            r#"<text x="{x:.1}" y="{HEIGHT}" dy="19" text-anchor="middle">{command}</text>"#
        ));
    }
    lines.push(format!(
        r#"<text x="{}" y="{HEIGHT}" dy="38" text-anchor="middle">commands, in order</text>"#,
        WIDTH / 2.0
    ));

    let mut live = vec![0isize; commands + 1];
    for (block, colour) in memory.blocks.iter().zip(COLOURS.iter().cycle()) {
        live[block.first] += block.bytes as isize;
        live[block.last + 1] -= block.bytes as isize;
        // However small or brief a value is, it can be seen.
        let (left, bottom) = (x(block.first), y(block.offset));
        let width = (x(block.last + 1) - left).max(0.5);
        let height = (bottom - y(block.offset + block.bytes)).max(0.5);
        lines.push(format!(
            r#"<rect class="value" x="{left:.2}" y="{:.2}" width="{width:.2}" height="{height:.2}" fill="{colour}"><title>{}: {} bytes at {}, commands {} to {}</title></rect>"#,
            bottom - height,
            escaped(&plan.commands[block.first].label),
            block.bytes,
            block.offset,
            block.first,
            block.last,
        ));
    }
    let steps = (0..commands).scan(0, |sum, command| {
        *sum += live[command];
        Some(format!("V{:.1}H{:.2}", y(*sum as usize), x(command + 1)))
    });
    lines.push(format!(
        r##"<path d="M0 {HEIGHT}{}" fill="none" stroke="#223" pointer-events="none"/>"##,
        steps.collect::<String>()
    ));
}

/// Round numbers from 0 to `end`, in at most `most` steps.
fn ticks(end: usize, most: usize) -> impl Iterator<Item = usize> {
    let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|it| it * 10usize.pow(power)));
    (0..=end).step_by(steps.find(|step| end / step <= most).unwrap_or(end))
}

fn size(bytes: usize) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let (unit, name) = units.into_iter().find(|it| bytes as f64 >= it.0).unwrap_or((1.0, "B"));
    format!("{} {name}", (bytes as f64 / unit * 100.0).round() / 100.0)
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
