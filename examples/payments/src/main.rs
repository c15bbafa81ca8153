//! A tool server on stdio that does not take the gateway's word: it pays only on a reviewer's signature.

use std::{
    error::Error,
    fs::File,
    io::{self, ErrorKind, Write},
    path::PathBuf,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use warden_model::{
    Digest,
    json::{Document, Json},
};
use warden_registry::{Approval, Received, Reviewers};

type Fallible<T> = Result<T, Box<dyn Error>>;

struct Bank {
    /// A folder with a file for each payment.
    ledger: PathBuf,
    reviewers: Reviewers,
}

fn main() -> Fallible<()> {
    let Ok([_, ledger, name, key]) = <[String; 4]>::try_from(std::env::args().collect::<Vec<_>>()) else {
        return Err("usage: payments LEDGER REVIEWER KEY".into());
    };
    let bank = Bank { ledger: ledger.into(), reviewers: [(name, key.parse()?)].into() };
    for line in io::stdin().lines() {
        let request = Document::parse(line?)?;
        if let Some(id) = request.root().get("id") {
            let (member, body) = bank.answer(request.root());
            writeln!(io::stdout(), r#"{{"jsonrpc":"2.0","id":{},"{member}":{body}}}"#, id.raw())?;
        }
    }
    Ok(())
}

impl Bank {
    fn answer(&self, request: Json<'_>) -> (&'static str, Value) {
        let result = match request.get("method").and_then(Json::as_str).as_deref() {
            Some("initialize") => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "payments", "version": "1"},
            }),
            Some("ping") => json!({}),
            Some("tools/list") => {
                let properties = json!({"to": {"type": "string"}, "cents": {"type": "integer", "minimum": 1}});
                let schema = json!({"type": "object", "properties": properties, "required": ["to", "cents"]});
                json!({"tools": [{"name": "pay", "description": "Sends a payment.", "inputSchema": schema}]})
            }
            Some("tools/call") => {
                let paid = self.pay(request.get("params").unwrap_or(request));
                let text = paid.as_ref().map_or_else(|error| format!("Not paid: {error}."), String::clone);
                json!({"content": [{"type": "text", "text": text}], "isError": paid.is_err()})
            }
            _ => return ("error", json!({"code": -32601, "message": "Method not found"})),
        };
        ("result", result)
    }

    fn pay(&self, params: Json<'_>) -> Fallible<String> {
        let approval = params.get("_meta").and_then(|meta| meta.get(Approval::META_KEY));
        let approval: Approval = serde_json::from_str(approval.ok_or("no reviewer's approval came with it")?.raw())?;
        let arguments = params.get("arguments").ok_or("it has no arguments")?;
        let call = Received { server: "bank", tool: "pay", arguments };
        let resolution = approval.verify(call, &self.reviewers, Timestamp::now())?;

        // The file is named for the hold, so one approval pays once, whichever process is shown it.
        let mut entry = match File::create_new(self.ledger.join(Digest::of(&resolution.hold).to_string())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err("its approval has been used".into()),
            entry => entry?,
        };
        writeln!(entry, "{}", arguments.canonical())?;
        entry.sync_all()?;
        Ok(format!("Paid, as {} approved.", resolution.reviewer))
    }
}
