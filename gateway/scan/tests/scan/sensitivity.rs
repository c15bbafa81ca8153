use warden_scan::{SensitiveKind, SensitiveKind::*, sensitive};

use crate::RANDOM;

/// The value is between `«` and `»`, and `§` stands for its random part.
const CASES: &[(SensitiveKind, &str)] = &[
    (Token, "use «ghp_§»."),
    (Token, "OPENAI_API_KEY=«sk-proj-§»\n"),
    (Token, "git clone https://«glpat-§»@example.com/a"),
    (Token, "Authorization: Bearer «eyJ§.eyJ§.§»"),
    (PrivateKey, "-----BEGIN PRIVATE KEY-----«\n§§\n§\n»-----END PRIVATE KEY-----"),
    (Password, "DB_PASSWORD=«correcthorsebattery»\nPORT=1"),
    (Password, r#"{"text": "GAUGE_TOKEN=«tw_§»\nPORT=1"}"#),
    (Password, r#"{"clientSecret": "«§»", "n": 1}"#),
    (Password, "db:\n  password: «hunter2-blue»\n"),
    (Password, "postgres://app:«s3cr3t!pw»@db:5432/app"),
    (Password, "https://example.com/a?api_key=«§»&page=2"),
    (Password, "curl -H 'Authorization: Bearer «§»' x"),
    (Password, "The password for the router is «Tr0ub4dor&3»."),
    (Password, r#"{"text": "A_TOKEN=\nB_SECRET=none\nC_PASSWORD=«§»\nPORT=1"}"#),
    (Password, r#"{"text": "{\"token\": \"none\", \"password\": \"«§»\", \"n\": 1}"}"#),
    (PrivateKey, r#"{"private_key": "-----BEGIN PRIVATE KEY-----«\n§§\n§\n»-----END PRIVATE KEY-----\n"}"#),
    (Token, r#"secret = "was «ghp_§» until it was rotated at the end of last year""#),
    (LinkToken, "https://example.com/reset/token=«§»"),
    (LinkToken, "https://example.com/reset?token=«§»"),
    (OneTimeCode, "Your verification code is: «804117». It lasts an hour."),
    (Card, "Pay with «4539 1488 0343 6467» 12/29"),
    (Card, r#"{"card_number": "«4539148803436467»"}"#),
    (Card, "Card: «3714-496353-98431»"),
    (NationalId, "Passport number: «X4821907»"),
    (NationalId, r#"{"ssn": "«536-90-4399»"}"#),
    (Iban, "Send it to «DE89 3704 0044 0532 0130 00» by Monday"),
    (Iban, "«GB29NWBK60161331926819»"),
    (Email, "Write to <«ann.lee+2@mail.example.org»>."),
    (Email, r"Hello,\n«bo@example.org»."),
];

#[test]
fn values_are_found_with_their_kinds() {
    let wrong = CASES.iter().filter_map(|&(kind, case)| {
        let case = case.replace('§', RANDOM);
        let (text, value) = (case.replace(['«', '»'], ""), case.split(['«', '»']).nth(1).unwrap());
        let found: Vec<_> = sensitive(&text).into_iter().map(|it| (it.kind, &text[it.range])).collect();
        (found != [(kind, value)]).then(|| format!("{case}: {found:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn placeholders_code_and_other_numbers_are_not() {
    let texts = [
        "API_KEY=your-api-key-here\nTOKEN=\nSECRET=changeme\nDB_PASSWORD=${DB_PASSWORD}\nPWD=/home/ann/app2",
        "GITHUB_TOKEN=ghp_xxxxxxxxxxxxxxxxxxxxxxxx POSTGRES_PASSWORD=postgres token: <token1>",
        "let token = lexer.next_token(); password: String, secret: Option<Sha256>, api_key = self.api_key2",
        r#"token = os.environ["TOKEN"]; {"password": "Enter your password", "secret": "DB_SECRET_V2"}"#,
        "token: ${{ secrets.GITHUB_TOKEN }}\nAuthorization: Bearer $ACCESS_TOKEN\nsecret: Ed25519KeyPair",
        "postgres://user:password@localhost/db, Token: '#d0d0d0', run `x -v API_KEY=abc123`.",
        "sourceMappingURL=data:application/json;base64,eyJ§§",
        r#"{"nextPageToken": "§", "max_tokens": 100000}"#,
        r#"if pem.starts_with("-----BEGIN PRIVATE KEY-----") { parse(pem) }"#,
        "commit 4539148803436467, id 0.4539148803436467, 4539 1488 0343 6468, DE88370400440532013000",
        "Renew your passport by 2026-05-01. Exit code 1234. npm i left-pad@1.3.0",
    ];
    for text in texts.map(|text| text.replace('§', RANDOM)) {
        assert_eq!(sensitive(&text).into_iter().map(|it| &text[it.range]).collect::<Vec<_>>(), [""; 0], "{text}");
    }
}
