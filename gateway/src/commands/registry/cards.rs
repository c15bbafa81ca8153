//! Writing and signing identity cards.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use jiff::Timestamp;
use miette::{IntoDiagnostic, bail, ensure, miette};
use warden_model::{Digest, Pattern, Scope};
use warden_registry::{Card, PublicKey, SignedCard, Signer, VerifiedRoster};

use super::{
    list::{Revocation, revoke},
    name, new_key, read_list,
};
use crate::{
    cards,
    registry::{Folder, code, keyring},
    terminal::printable,
};

#[derive(Args)]
pub struct Options {
    /// Its name under `agents`
    #[arg(value_parser = name)]
    agent: String,
    /// The publisher who wrote it
    #[arg(long, value_name = "NAME")]
    developer: String,
    /// Its file or folder, which is hashed again before each proof; or an image's digest, as sha256:HEX
    #[arg(long, value_name = "PATH|DIGEST")]
    code: String,
    /// The operator who runs it
    #[arg(long, value_name = "NAME")]
    operator: String,
    /// The `registry.deployment` of the gateways that it may use
    #[arg(long, value_name = "NAME", value_parser = name)]
    deployment: String,
    /// The most that it may ever call, such as 'files/*'
    #[arg(long, required = true, value_name = "PATTERN", value_delimiter = ',')]
    tools: Vec<Pattern>,
    /// What `warden registry keygen` printed where the agent runs [default: a new key here]
    #[arg(long, allow_hyphen_values = true)]
    key: Option<PublicKey>,
    /// Its key is kept from the agent, by a launcher such as `warden run`, and may state objectives
    #[arg(long)]
    launcher: bool,
    /// How long it works
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = humantime::parse_duration)]
    valid_for: Duration,
    /// Where to write it [default: cards/AGENT.DEPLOYMENT.json in the registry's folder]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn issue(folder: &Folder, options: &Options) -> miette::Result<()> {
    let (list, now) = (read_list(folder, None)?, Timestamp::now());
    let file = options.out.clone().unwrap_or_else(|| folder.card_file(&options.agent, &options.deployment));
    let file = std::path::absolute(file).into_diagnostic()?;
    let replaced = file.exists().then(|| cards::read(&file)).transpose()?;
    let (developer, operator) = (signer(&list, &options.developer, true)?, signer(&list, &options.operator, false)?);
    let (code, code_path) = measure(&options.code)?;
    let mut signed = SignedCard::unsigned(Card {
        agent: options.agent.clone(),
        key: options.key.map_or_else(new_key, Ok)?,
        developer,
        code,
        code_path,
        operator,
        deployment: options.deployment.clone(),
        tools: Scope(options.tools.clone()),
        launcher: options.launcher,
        expires: now.checked_add(options.valid_for).map_err(|_| miette!("`--valid-for` is too long"))?,
    });
    let fit = signed.check_form().and_then(|()| signed.check_standing(&list, &options.deployment, now));
    fit.map_err(|error| miette!("no gateway would take this card: {error}"))?;
    sign_and_save(&mut signed, &file)?;
    println!("{}", file.display());
    let Some(old) = replaced.filter(|old| old.check_standing(&list, &old.card.deployment, now).is_ok()) else {
        return Ok(());
    };
    if is_narrowing(&old.card, &signed.card) && keyring::holds(&list.key) {
        return revoke(folder, &Revocation::Card { card: old.id.to_string() });
    }
    eprintln!(
        "Note: copies of the card that this replaces still work, until `warden registry revoke card {}`.",
        old.id
    );
    Ok(())
}

/// Whether it takes something from an agent, which would keep that by showing the old card.
fn is_narrowing(old: &Card, new: &Card) -> bool {
    (&old.agent, &old.deployment) == (&new.agent, &new.deployment)
        && (new.tools.first_excess(&old.tools).is_some() || old.launcher && !new.launcher)
}

pub fn sign(file: &Path, yes: bool) -> miette::Result<()> {
    let mut signed = cards::read(file)?;
    signed.check_form().map_err(|error| miette!("cannot sign {}: {error}", file.display()))?;
    if !signed.missing_signers().any(|signer| keyring::holds(&signer.key)) {
        bail!("the card lacks no signature that a key in {} could give", keyring::folder()?.display());
    }
    let text = serde_json::to_string_pretty(&signed.card).into_diagnostic()?;
    text.lines().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line))).into_diagnostic()?;
    ensure!(yes || crate::commands::confirm("Sign this card?", "--yes")?, "the card was not signed");
    sign_and_save(&mut signed, &std::path::absolute(file).into_diagnostic()?)
}

fn sign_and_save(signed: &mut SignedCard, file: &Path) -> miette::Result<()> {
    let here: Vec<_> = signed.missing_signers().filter(|signer| keyring::holds(&signer.key)).cloned().collect();
    for signer in here {
        signed.sign(&keyring::load(&signer.key, &printable(&signer.name))?).into_diagnostic()?;
    }
    Folder::write(file, &(serde_json::to_string_pretty(&*signed).into_diagnostic()? + "\n"))?;
    for signer in signed.missing_signers() {
        eprintln!("It works once `{}` has run `warden registry sign {}`.", printable(&signer.name), file.display());
    }
    Ok(())
}

/// By the latest of their keys.
fn signer(list: &VerifiedRoster, name: &str, is_publisher: bool) -> miette::Result<Signer> {
    let role = if is_publisher { "publisher" } else { "operator" };
    let mut members = list.members.iter().filter(|member| member.name == name && member.revoked.is_none());
    members.rfind(|member| member.role.is_publisher() == is_publisher).map(|member| member.signer()).ok_or_else(|| {
        miette!(help = format!("see `warden registry enrol {role}`"), "no {role} `{}` is enrolled", printable(name))
    })
}

fn measure(code: &str) -> miette::Result<(Digest, Option<String>)> {
    if let Some(hex) = code.strip_prefix("sha256:") {
        return Ok((hex.parse().map_err(|_| miette!("`--code` needs 64 hex digits after `sha256:`"))?, None));
    }
    let path = std::path::absolute(code).into_diagnostic()?;
    let text = path.to_str().ok_or_else(|| miette!("the path of `--code` is not UTF-8"))?;
    Ok((code::digest(&path)?, Some(text.to_owned())))
}
