//! Text that never repeats, so that no cache can answer for it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use serde_json::json;

static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "the of and to in is that for with as on was by at from this river harbour garden window morning report quarter \
     meeting budget engine letter market season village bridge kitchen journey library mountain customer invoice \
     schedule weather picture northern quiet yellow careful early several narrow recent useful walked opened \
     measured carried painted noticed finished arrived grows turns holds seems slowly, again. today, there. \
     well-known Lisbon follows:"
        .split(' ')
        .collect()
});

const NOUNS: [&str; 16] = [
    "order", "buffer", "index", "client", "record", "config", "path", "queue", "entry", "limit", "cursor", "page",
    "account", "request", "cache", "event",
];
const VERBS: [&str; 8] = ["load", "parse", "update", "send", "merge", "check", "remove", "render"];
const PEOPLE: [&str; 6] = ["ana", "bjorn", "chidi", "dara", "emil", "farah"];
const CITIES: [&str; 6] = ["Leeds", "São Paulo", "Zürich", "Lagos", "Osaka", "Denver"];
const SHORTEST_PARAGRAPH: usize = 400;

#[derive(Clone, Copy)]
pub enum Text {
    Prose,
    /// Records, as a web API returns them.
    Json,
    /// Functions in Python, TypeScript and Rust.
    Code,
}

struct Dice(DefaultHasher);

impl Text {
    pub const ALL: [Self; 3] = [Self::Prose, Self::Json, Self::Code];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prose => "Prose",
            Self::Json => "JSON",
            Self::Code => "Code",
        }
    }

    /// `size` bytes, which `serial` decides.
    pub fn unique(self, serial: u64, size: usize) -> String {
        let (mut text, mut dice) = (String::with_capacity(size + 1024), Dice(DefaultHasher::new()));
        serial.hash(&mut dice.0);
        match self {
            Self::Prose => {
                text += &serial.to_string();
                write_prose(&mut text, &mut dice, size);
            }
            Self::Json => write_records(&mut text, &mut dice, size),
            Self::Code => {
                while text.len() < size {
                    text += &function(&mut dice);
                }
            }
        }
        text.truncate(size);
        text
    }
}

impl Dice {
    fn roll(&mut self) -> u64 {
        self.0.write_u64(0);
        self.0.finish()
    }

    fn pick(&mut self, words: &[&'static str]) -> &'static str {
        words[self.roll() as usize % words.len()]
    }

    fn words(&mut self, count: usize) -> String {
        (0..count).map(|_| self.pick(&WORDS)).collect::<Vec<_>>().join(" ")
    }
}

fn write_prose(text: &mut String, dice: &mut Dice, size: usize) {
    let mut paragraph = 0;
    while text.len() < size {
        let starts_sentence = text.ends_with('.');
        if text.len() - paragraph > SHORTEST_PARAGRAPH && starts_sentence {
            paragraph = text.len();
            text.push_str("\n\n");
        } else {
            text.push(' ');
        }
        let start = text.len();
        text.push_str(dice.pick(&WORDS));
        if starts_sentence {
            text[start..=start].make_ascii_uppercase();
        }
    }
}

/// A whole array, padded with spaces.
fn write_records(text: &mut String, dice: &mut Dice, size: usize) {
    text.push('[');
    loop {
        let record = record(dice);
        if text.len() + record.len() + 2 > size {
            break;
        }
        text.extend([if text.len() > 1 { "," } else { "" }, &record]);
    }
    text.push(']');
    text.push_str(&" ".repeat(size.saturating_sub(text.len())));
}

fn record(dice: &mut Dice) -> String {
    let (id, person, kind) = (dice.roll() % 10_000_000, dice.pick(&PEOPLE), dice.pick(&NOUNS));
    let (month, day, minute) = (dice.roll() % 12 + 1, dice.roll() % 28 + 1, dice.roll() % 60);
    let record = json!({
        "id": id,
        "revision": format!("{:016x}", dice.roll()),
        "title": dice.words(6),
        "url": format!("https://api.example.com/v2/{kind}s/{id}"),
        "owner": {"email": format!("{person}{}@example.com", dice.roll() % 1000), "city": dice.pick(&CITIES)},
        "updated_at": format!("2026-{month:02}-{day:02}T09:{minute:02}:00Z"),
        "amount": (dice.roll() % 100_000) as f64 / 100.0,
        "open": id.is_multiple_of(3),
        "parent": null,
        "tags": [kind, dice.pick(&VERBS)],
    });
    record.to_string()
}

fn function(dice: &mut Dice) -> String {
    let [one, two, three] = [(); 3].map(|()| dice.pick(&NOUNS));
    let (verb, other, number, note) = (dice.pick(&VERBS), dice.pick(&VERBS), dice.roll() % 4096, dice.words(8));
    match dice.roll() % 3 {
        0 => format!(
            r#"def {verb}_{one}_{number}(self, {two}: dict[str, int], retries: int = 3) -> list[str]:
    """{note}"""
    if not {two}.get("{three}_id"):
        raise ValueError(f"no {three} in {{{two}!r}}")
    with open(os.path.join(self.root, "data/{one}s/{number}.json")) as file:
        return [self.{other}_{three}(line) for line in file if len(line) > {number}]


"#
        ),
        1 => format!(
            r#"// {note}
export async function {verb}{number}({one}: Options, {two}s: string[]): Promise<void> {{
  const response = await fetch(`${{{one}.base}}/api/{three}s?limit={number}`, {{ method: "GET" }});
  for (const item of await response.json()) {{
    if (item.{three} !== undefined && !{two}s.includes(item.id)) {one}.{other}(<Row key={{item.id}} />);
  }}
}}

"#
        ),
        _ => format!(
            r#"/// {note}
pub fn {verb}_{one}_{number}(&mut self, {two}: &[u8]) -> Result<Vec<u64>, Error> {{
    let {three} = self.{one}s.get(&0x{number:04x}).ok_or(Error::Missing("{one}"))?;
    Ok({two}.chunks({number}).map(|part| {three}.{other}(part) << 2).collect())
}}

"#
        ),
    }
}

#[test]
fn texts_have_their_size_and_share_no_ending() {
    for (text, size) in [(Text::Prose, 200), (Text::Prose, 2000), (Text::Json, 2000), (Text::Code, 2000)] {
        let texts = (0..300).map(|serial| text.unique(serial, size).into_bytes());
        let endings: std::collections::HashSet<_> = texts.map(|mut text| text.split_off(size / 2)).collect();
        assert!(endings.len() == 300 && endings.iter().all(|ending| ending.len() == size / 2));
    }
}

#[test]
fn json_is_whole() {
    assert!(serde_json::from_str::<Vec<serde_json::Value>>(&Text::Json.unique(1, 16 << 10)).unwrap().len() > 40);
}
