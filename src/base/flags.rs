//! Sets of flags for the public API. Those of the `bitflags` crate would make its traits, and the
//! bits that have no name yet, part of that API.

/// Defines a set with a constant for each flag.
macro_rules! flags {
    (
        $(#[$doc:meta])*
        pub struct $set:ident { $($(#[$flag_doc:meta])* const $flag:ident = $bit:literal;)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $set(u32);

        impl $set {
            $($(#[$flag_doc])* pub const $flag: Self = Self($bit);)*

            /// No flags. Combine them with `|`.
            pub const fn empty() -> Self {
                Self(0)
            }

            /// Whether every flag of `other` is set.
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// The sum of the flags' values, which are MegEngine's.
            pub const fn bits(self) -> u32 {
                self.0
            }
        }

        impl std::ops::BitOr for $set {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl std::fmt::Debug for $set {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let names = [$((Self::$flag, stringify!($flag))),*].into_iter();
                let set: Vec<_> = names.filter(|it| self.contains(it.0)).map(|it| it.1).collect();
                write!(f, "{}({})", stringify!($set), set.join(" | "))
            }
        }
    };
}

pub(crate) use flags;
