//! The signed, chained log of decisions.
