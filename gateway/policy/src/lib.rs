//! Cedar policies over pinned tools.
