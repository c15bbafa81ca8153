//! Text that never repeats, so that no cache can answer for it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "the of and to in is that for with as on was by at from this river harbour garden window morning report quarter \
     meeting budget engine letter market season village bridge kitchen journey library mountain customer invoice \
     schedule weather picture northern quiet yellow careful early several narrow recent useful walked opened \
     measured carried painted noticed finished arrived grows turns holds seems slowly, again. today, there."
        .split(' ')
        .collect()
});

/// `size` bytes of ordinary words, after `serial`.
pub fn unique(serial: u64, size: usize) -> String {
    let (mut text, mut random) = (serial.to_string(), DefaultHasher::new());
    text.reserve(size + 16);
    while text.len() < size {
        serial.hash(&mut random);
        text.extend([" ", WORDS[random.finish() as usize % WORDS.len()]]);
    }
    text.truncate(size);
    text
}

#[test]
fn texts_have_their_size_and_share_no_ending() {
    let endings: std::collections::HashSet<_> = (0..1000).map(|serial| unique(serial, 200).split_off(100)).collect();
    assert!(endings.len() == 1000 && endings.iter().all(|ending| ending.len() == 100));
}
