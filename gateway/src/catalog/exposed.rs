//! Tool names on `/mcp`.

use warden_model::Digest;

/// Clients add a prefix of their own, and cut names at 60 or 64 characters.
const LONGEST: usize = 46;
const SUFFIX: usize = 6;

/// `SERVER__TOOL` if every client accepts that. If not, the nearest name that they do, with a hash that keeps it apart.
pub fn name(server: &str, tool: &str) -> String {
    let whole = format!("{server}__{tool}");
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if whole.len() <= LONGEST && whole.chars().all(is_safe) {
        return whole;
    }
    let stem: String =
        whole.chars().map(|letter| if is_safe(letter) { letter } else { '_' }).take(LONGEST - SUFFIX - 1).collect();
    format!("{stem}_{}", &Digest::of(whole).to_string()[..SUFFIX])
}

#[test]
fn awkward_names_become_short_safe_and_distinct() {
    assert_eq!(name("files", "read_file"), "files__read_file");
    let long = "x".repeat(80);
    let names = ["a.b", "a/b", "a_b", "検索", &long, &format!("{long}y")].map(|tool| name("files", tool));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&names).len(), names.len());
    assert!(
        names
            .iter()
            .all(|name| name.len() <= 46 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')),
        "{names:?}"
    );
}
