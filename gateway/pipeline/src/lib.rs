//! The stages that judge a call, as pure functions.
