const WORDS: &[&str] = &["auth", "cookie", "credential", "header", "key", "pass", "pwd", "secret", "token"];

/// Whether the name of a variable, a header or a flag suggests that its value is secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}
