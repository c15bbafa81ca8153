//! The ways in which programs write a value when they quote it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use warden_model::json::quoted;

const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The value itself comes first, and others may repeat it. Listing them once spares each search from decoding its text.
pub fn of(value: &str) -> Vec<String> {
    let in_url = utf8_percent_encode(value, RESERVED_IN_URLS).to_string();
    if in_url == value {
        return vec![in_url];
    }
    let json = in_json(value);
    let python_json = with_code_units(&json, |letter| !letter.is_ascii());
    let python_repr = json.replace("\\\"", "\"");
    vec![
        value.to_owned(),
        in_url,
        // A log in JSON that quotes a request in JSON.
        in_json(&json),
        // Go's and PHP's JSON.
        with_code_units(&json, |letter| "&<>".contains(letter)),
        python_json.replace('/', "\\/"),
        python_repr.replace('\'', "\\'"),
        python_repr,
        python_json,
        json,
    ]
}

fn in_json(text: &str) -> String {
    let string = quoted(text);
    string[1..string.len() - 1].to_owned()
}

fn with_code_units(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut spelt = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_escaped(letter) {
            spelt.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            spelt.push(letter);
        }
    }
    spelt
}
