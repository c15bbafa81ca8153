use warden_registry::{Passphrase, PassphraseError, ReviewerKey};

pub const PASSPHRASE: &str = "gravel opera café tundra whisk";

pub fn key(salt: u8) -> ReviewerKey {
    ReviewerKey::generate("ops", &Passphrase::new(PASSPHRASE), [salt; 16]).unwrap()
}

#[test]
fn the_printed_key_and_the_passphrase_are_all_that_it_takes() {
    let printed: ReviewerKey = key(1).to_string().parse().unwrap();
    assert!(printed.unlock("ops", &Passphrase::new(&PASSPHRASE.replace('é', "e\u{301}"))).is_ok());
    assert!(matches!(printed.unlock("ops", &Passphrase::new(&PASSPHRASE[1..])), Err(PassphraseError::Wrong(_))));
}

#[test]
fn the_salt_changes_the_public_key() {
    assert_ne!(key(1).to_string().rsplit('.').next(), key(2).to_string().rsplit('.').next());
}

#[test]
fn weak_passphrases_are_refused() {
    for weak in ["", "x7#Qz!", "password12345678", "aaaaaaaaaaaaaaaaaaaaaaaaaaaa", "qwertyuiopasdfghjkl", "warden ops"]
    {
        let generated = ReviewerKey::generate("ops", &Passphrase::new(weak), [0; 16]);
        assert!(matches!(generated, Err(PassphraseError::Weak)), "{weak}");
    }
}
