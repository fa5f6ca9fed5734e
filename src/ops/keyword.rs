//! Settings that ONNX gives as one of a few words.

/// An enum without fields, and ONNX's word for each variant.
pub(crate) trait Keyword: Copy + PartialEq + 'static {
    /// The first is the default.
    const ALL: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::ALL.iter().find(|(_, it)| *it == self).expect("every variant is listed").0
    }
}
