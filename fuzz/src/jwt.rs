use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use futures_util::FutureExt as _;
use jiff::Timestamp;
use warden_oauth::{Destination, Rejection, Verifier};

/// What is read before any signature is checked. The input is tried as a token, and as one's parts with a line for each.
pub fn jwt(data: &[u8]) {
    static TRUSTING_NOBODY: LazyLock<Verifier> = LazyLock::new(|| Verifier::new(&[]).unwrap());
    let parts: Vec<_> = data.split(|byte| *byte == b'\n').map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).collect();
    for token in [String::from_utf8_lossy(data).into_owned(), parts.join(".")] {
        let outcome = TRUSTING_NOBODY.verify(&token, Destination::Gateway, Timestamp::UNIX_EPOCH).now_or_never();
        // The reason goes into a header.
        let is_plain = |reason: &str| reason.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"');
        assert!(matches!(&outcome, Some(Err(Rejection::Invalid(reason))) if is_plain(reason)), "{outcome:?}");
    }
}
