//! Checks a registry's files, or the cards in a gateway's receipts, against its list.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use miette::{IntoDiagnostic, ensure, miette};
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use warden_model::Digest;
use warden_registry::{CardChain, Role, Roster, VerifiedManifest, VerifiedRoster};

use crate::{
    cards,
    commands::{
        output::{self, Style},
        receipts::source::read_lines,
    },
    registry::Folder,
    terminal::printable,
};

#[derive(Deserialize)]
struct Receipt<'a> {
    #[serde(borrow)]
    card_chain: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    #[serde(rename = "refused")]
    is_refused: bool,
    standing: String,
}

fn print_list(list: &VerifiedRoster) {
    println!("List {}, signed at {:.0} by {}", list.serial, list.issued, list.key);
    for member in &list.members {
        let role = match &member.role {
            _ if member.revoked.is_some() => "revoked".to_owned(),
            Role::Publisher { tier, servers } => {
                format!("publisher of [{}] up to {}", servers.join(", "), tier.as_str())
            }
            Role::Operator { deployments } => format!("operator of [{}]", deployments.join(", ")),
        };
        println!("  {}", printable(&format!("{} {}: {role}", member.name, member.key)));
    }
}

pub fn files(folder: &Folder, list: &VerifiedRoster, style: Style) -> miette::Result<()> {
    let manifests = folder.servers().into_iter().map(|it| (folder.manifest_file(&it), manifest(folder, list, &it)));
    let cards = folder.card_files().into_iter().map(|file| (file.clone(), card(list, &file)));
    let check = |(file, standing): (PathBuf, miette::Result<String>)| Checked {
        file: file.strip_prefix(folder.path()).unwrap_or(&file).display().to_string(),
        is_refused: standing.is_err(),
        standing: standing.unwrap_or_else(|error| error.to_string()),
    };
    let files: Vec<_> = manifests.chain(cards).map(check).collect();
    if style.json {
        let Roster { serial, issued, key, members, .. } = &**list;
        output::json(&json!({"serial": serial, "issued": issued, "key": key, "members": members, "files": files}))?;
    } else {
        print_list(list);
        for Checked { file, is_refused, standing } in &files {
            println!("{}", printable(&format!("{file}: {}{standing}", if *is_refused { "REFUSED: " } else { "" })));
        }
    }
    let refused = files.iter().filter(|file| file.is_refused).count();
    ensure!(refused == 0, help = "sign each again, or remove it", "gateways refuse {refused} of these files");
    Ok(())
}

pub fn receipts(log: &Path, list: &VerifiedRoster) -> miette::Result<()> {
    let (mut traced, mut count) = (HashSet::new(), 0_u64);
    let fault = |problem: String| miette!("{}", printable(&problem));
    read_lines(log, |line| {
        let receipt: Receipt<'_> = serde_json::from_slice(line).map_err(|error| fault(error.to_string()))?;
        let Some(text) = receipt.card_chain.map(RawValue::get) else { return Ok(()) };
        count += 1;
        if traced.insert(Digest::of(text)) {
            let chain: CardChain = serde_json::from_str(text).map_err(|error| fault(error.to_string()))?;
            chain.trace(list).map_err(|error| fault(format!("its card cannot be traced: {error}")))?;
        }
        Ok(())
    })?;
    ensure!(count > 0, "no receipt in {} holds a card", log.display());
    println!("The cards in {count} receipts lead to this registry.");
    Ok(())
}

fn manifest(folder: &Folder, list: &VerifiedRoster, server: &str) -> miette::Result<String> {
    let text = folder.manifest(server)?.unwrap_or_default();
    let (_, claim) = VerifiedManifest::verify_published(&text, server).into_diagnostic()?;
    list.endorse(&claim).into_diagnostic()?;
    Ok(format!("{} by {}, {}", claim.tier.as_str(), claim.publisher.name, claim.digest))
}

fn card(list: &VerifiedRoster, file: &Path) -> miette::Result<String> {
    let signed = cards::read(file)?;
    signed.verify(list, &signed.card.deployment, Timestamp::now()).into_diagnostic()?;
    Ok(format!("until {:.0}, {}", signed.card.expires, signed.id))
}
