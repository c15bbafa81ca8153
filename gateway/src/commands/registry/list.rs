//! The commands that change the registry's list. Each needs the registry's own key.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use jiff::Timestamp;
use miette::{IntoDiagnostic, WrapErr, bail, ensure, miette};
use warden_model::{Digest, Risk};
use warden_registry::{Member, PublicKey, Role, Roster, SigningKey, VerifiedManifest, VerifiedRoster};

use super::{name, new_key, read_list};
use crate::{
    cards,
    registry::{Folder, keyring},
    terminal::printable,
};

#[derive(Subcommand)]
pub enum Enrolment {
    /// Someone who signs manifests, and signs cards as their developer
    Publisher {
        /// What manifests and cards will call them
        #[arg(value_parser = name)]
        name: String,
        /// What `warden registry keygen` printed for them [default: the key that they have, or a new one here]
        #[arg(long, allow_hyphen_values = true)]
        key: Option<PublicKey>,
        /// The worst tool that they may publish: read, reversible or irreversible
        #[arg(long, value_parser = tier)]
        tier: Risk,
        /// The servers that they may publish, or '*' [default: none, for a developer of agents]
        #[arg(long, value_delimiter = ',', value_parser = name_or_all)]
        servers: Vec<String>,
    },
    /// Someone who signs cards as their operator
    Operator {
        /// What manifests and cards will call them
        #[arg(value_parser = name)]
        name: String,
        /// What `warden registry keygen` printed for them [default: the key that they have, or a new one here]
        #[arg(long, allow_hyphen_values = true)]
        key: Option<PublicKey>,
        /// Where they may run agents, or '*'
        #[arg(long, required = true, value_delimiter = ',', value_parser = name_or_all)]
        deployments: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Revocation {
    /// Shut a server out, until another manifest is signed for it
    Manifest {
        /// A server's name, for all its manifests so far; or the digest that receipts give as `manifest`, for that one
        manifest: String,
    },
    /// End a card's tasks, and refuse its proofs
    Card {
        /// The card's file, or its id
        card: String,
    },
    /// Withdraw all that a member's key has signed
    Member {
        /// As `warden registry verify` lists them
        name: String,
        /// Only this key [default: each of theirs]
        #[arg(long, allow_hyphen_values = true)]
        key: Option<PublicKey>,
    },
}

pub fn init(folder: &Folder) -> miette::Result<()> {
    let path = folder.path();
    fs::create_dir_all(path).into_diagnostic().wrap_err_with(|| format!("cannot make {}", path.display()))?;
    let _alone = lock(path)?;
    ensure!(!folder.list_file().exists(), "{} holds a registry already", path.display());
    ensure!(
        !keyring::folder()?.starts_with(path),
        help = format!("set {} to a folder that is not in Git", keyring::VARIABLE),
        "the keyring is inside the registry's folder"
    );
    let key = keyring::load(&new_key()?, "the registry")?;
    issue(folder, Roster::new(key.public()), &key)?;
    println!("{}", key.public());
    eprintln!("Back that file up, and put this in each gateway's config:\n");
    eprintln!("registry:\n  key: \"{}\"\n  folder: {}\n", key.public(), path.display());
    eprintln!("Next: warden registry enrol publisher NAME --tier irreversible --servers '*'");
    Ok(())
}

pub fn enrol(folder: &Folder, enrolment: &Enrolment) -> miette::Result<()> {
    let (name, key, role) = match enrolment {
        Enrolment::Publisher { name, key, tier, servers } => {
            (name, key, Role::Publisher { tier: *tier, servers: servers.clone() })
        }
        Enrolment::Operator { name, key, deployments } => {
            (name, key, Role::Operator { deployments: deployments.clone() })
        }
    };
    change(folder, |roster, _| {
        let is_theirs = |member: &Member| {
            member.name == *name && member.role.is_publisher() == role.is_publisher() && member.revoked.is_none()
        };
        let latest = roster.members.iter().rfind(|member| is_theirs(member)).map(|member| member.key);
        let key = key.or(latest).map_or_else(new_key, Ok)?;
        ensure!(roster.keys().all(|own| own != key), "that is the registry's own key");
        match roster.members.iter().find(|member| member.key == key) {
            Some(member) if !is_theirs(member) => bail!(
                help = "make another with `warden registry keygen`",
                "that key has been revoked, or is enrolled for another name or role"
            ),
            Some(_) => {}
            None => roster.members.push(Member { name: name.clone(), key, role: role.clone(), revoked: None }),
        }
        // All of their keys, so that an older one keeps no more than the newest has.
        roster.members.iter_mut().filter(|member| is_theirs(member)).for_each(|member| member.role = role.clone());
        Ok(format!("`{name}` is enrolled with the key {key}"))
    })
}

pub fn revoke(folder: &Folder, revocation: &Revocation) -> miette::Result<()> {
    let (digest, what) = match revocation {
        Revocation::Member { name, key } => return change(folder, |roster, _| revoke_member(roster, name, *key)),
        Revocation::Manifest { manifest } => match manifest.parse::<Digest>() {
            Ok(digest) => (digest, "a manifest".to_owned()),
            Err(_) => return revoke_server(folder, manifest),
        },
        Revocation::Card { card } => match card.parse::<Digest>() {
            Ok(digest) => (digest, "a card".to_owned()),
            Err(_) => {
                let signed = cards::read(Path::new(card))?;
                signed.check_form().map_err(|error| miette!("{error}; revoke it by the id in its receipts"))?;
                (signed.id, format!("a card of `{}`", printable(&signed.card.agent)))
            }
        },
    };
    change(folder, |roster, _| {
        roster.revoked.entry(digest).or_insert_with(|| what.clone());
        Ok(format!("{what} is revoked: {digest}"))
    })
}

pub fn renew(folder: &Folder) -> miette::Result<()> {
    change(folder, |_, _| Ok("nothing else has changed".into()))
}

pub fn rotate(folder: &Folder) -> miette::Result<()> {
    let mut keys = None;
    change(folder, |roster, key| {
        let next = keyring::load(&new_key()?, "the registry")?;
        roster.hand_over(key, next.public());
        keys = Some((key.public(), next.public()));
        *key = next;
        Ok("it has a new key".into())
    })?;
    if let Some((old, new)) = keys {
        println!("{new}");
        eprintln!(
            "Running gateways follow. Put the new key in `registry.key`, so that new ones refuse the old key too. \
             Once this list is published, delete {}.",
            keyring::file(&old)?.display()
        );
    }
    Ok(())
}

fn revoke_member(roster: &mut Roster, name: &str, key: Option<PublicKey>) -> miette::Result<String> {
    let is_meant = |member: &Member| member.name == name && key.is_none_or(|key| key == member.key);
    ensure!(
        roster.members.iter().any(is_meant),
        help = "`warden registry verify` lists the members",
        "no such member is enrolled"
    );
    for member in roster.members.iter_mut().filter(|member| is_meant(member)) {
        member.revoked.get_or_insert_with(Timestamp::now);
    }
    Ok(format!("what `{name}` signed with {} is revoked", if key.is_some() { "that key" } else { "any key" }))
}

/// By date too, as gateways may hold, or be offered, another manifest than the one in the folder.
fn revoke_server(folder: &Folder, server: &str) -> miette::Result<()> {
    let text = if Folder::is_name(server) { folder.manifest(server)? } else { None };
    let help = "if its file was removed, gateways still have it: restore it from Git first";
    let text = text.ok_or_else(|| miette!(help = help, "the registry has no manifest of `{}`", printable(server)))?;
    change(folder, |roster, _| {
        if let Ok((_, claim)) = VerifiedManifest::verify_published(&text, server) {
            roster.revoked.entry(claim.digest).or_insert_with(|| format!("a manifest of `{server}`"));
        }
        let until = roster.withdrawn.entry(server.to_owned()).or_default();
        *until = Timestamp::now().max(*until);
        Ok(format!("every manifest of `{server}` so far is revoked"))
    })
}

/// `edit` says what it has done.
fn change(
    folder: &Folder,
    edit: impl FnOnce(&mut Roster, &mut SigningKey) -> miette::Result<String>,
) -> miette::Result<()> {
    folder.list()?;
    let _alone = lock(folder.path())?;
    let mut roster = resume(folder)?;
    let mut key = keyring::load(&roster.key, "the registry")?;
    let done = edit(&mut roster, &mut key)?;
    eprintln!("List {} is signed: {done}.", issue(folder, roster, &key)?);
    Ok(())
}

/// Otherwise anyone who can commit could put an old list back, and the next renewal would sign it afresh.
fn resume(folder: &Folder) -> miette::Result<Roster> {
    let list = read_list(folder, None)?;
    let file = last_signed(&list)?;
    let Some(last) = Folder::read(&file)? else { return Ok(Roster::clone(&list)) };
    VerifiedRoster::verify(&last, None).and_then(|last| list.resume(&last)).map_err(|error| {
        miette!(
            help = format!("copy {} over it; or, if no gateway has seen that list, delete that file", file.display()),
            "{} is behind the last list that was signed here: {}",
            folder.list_file().display(),
            printable(&error.to_string())
        )
    })
}

fn issue(folder: &Folder, mut roster: Roster, key: &SigningKey) -> miette::Result<u64> {
    let text = roster.issue(key, Timestamp::now()).into_diagnostic()?;
    // First, so that no list is ever published whose rollback would go unnoticed here.
    Folder::write(&last_signed(&roster)?, &text).wrap_err("the keyring must take a copy of each list")?;
    Folder::write(&folder.list_file(), &text)?;
    Ok(roster.serial)
}

/// Named for the registry's first key, which no rotation changes.
fn last_signed(roster: &Roster) -> miette::Result<PathBuf> {
    Ok(keyring::file(&roster.keys().next().unwrap_or(roster.key))?.with_extension("list"))
}

/// Two changes at once would lose one.
fn lock(folder: &Path) -> miette::Result<File> {
    let locked = File::open(folder).and_then(|opened| opened.lock().map(|()| opened));
    locked.into_diagnostic().wrap_err_with(|| format!("cannot lock {}", folder.display()))
}

fn tier(text: &str) -> Result<Risk, &'static str> {
    let tiers = [Risk::Read, Risk::Reversible, Risk::Irreversible];
    tiers.into_iter().find(|tier| tier.as_str() == text).ok_or("write read, reversible or irreversible")
}

fn name_or_all(text: &str) -> Result<String, &'static str> {
    if text == "*" { Ok(text.into()) } else { name(text) }
}
