//! The built-in shaders' text, which the npm package holds without comments or indentation.

/// The text of a file in `shaders/`.
macro_rules! wgsl {
    ($name:literal) => {
        $crate::kernel::text::stripped!(include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/shaders/",
            $name,
            ".wgsl"
        )))
    };
}

#[cfg(not(for_size))]
macro_rules! stripped {
    ($text:expr) => {
        $text
    };
}

#[cfg(for_size)]
macro_rules! stripped {
    ($text:expr) => {{
        use $crate::kernel::text::strip;
        const BYTES: &[u8] = &strip::<{ strip::<0>($text).1 }>($text).0;
        const { if let Ok(text) = str::from_utf8(BYTES) { text } else { unreachable!() } }
    }};
}
pub(crate) use {stripped, wgsl};

/// The first `N` bytes of `text` without its line comments and indentation, and how many there are.
#[cfg(any(for_size, test))]
pub(crate) const fn strip<const N: usize>(text: &str) -> ([u8; N], usize) {
    let (mut rest, mut kept, mut len) = (text.as_bytes(), [0; N], 0);
    let (mut in_indent, mut in_comment) = (true, false);
    while let [byte, after @ ..] = rest {
        in_comment = *byte != b'\n' && (in_comment || matches!(rest, [b'/', b'/', ..]));
        in_indent &= *byte == b' ';
        if !in_comment && !in_indent {
            if len < N {
                kept[len] = *byte;
            }
            len += 1;
        }
        in_indent |= *byte == b'\n';
        rest = after;
    }
    (kept, len)
}

#[cfg(test)]
mod tests {
    use super::strip;

    #[test]
    fn stripping_keeps_the_code_and_the_lines() {
        const TEXT: &str = "// ½ of x.\nfn half(x: f32) -> f32 {\n    return x / 2;// exact\n}";
        let (bytes, _) = strip::<{ strip::<0>(TEXT).1 }>(TEXT);
        assert_eq!(&bytes, b"\nfn half(x: f32) -> f32 {\nreturn x / 2;\n}");
    }
}
