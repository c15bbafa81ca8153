//! Excerpts of what tasks have just read, appended to a file until they are folded into the store.
//!
//! A line is written before its content reaches the agent, and is not flushed. So it outlasts the process but perhaps
//! not the machine, and a file from an earlier boot is known to be incomplete. So is one that is damaged or gone.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Write},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use warden_provenance::Evidence;

use super::database::{sync_folder, unless_absent};

/// In bytes. Only a disk that refuses them lets this many wait.
const MOST_UNWRITTEN: usize = 32 << 20;

pub struct Spill {
    current: PathBuf,
    /// The lines that are being folded in.
    previous: PathBuf,
    /// An empty file that stands while there is neither of those.
    folded: PathBuf,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    /// Made when needed, so an idle gateway loses nothing.
    file: Option<File>,
    /// In bytes of excerpts.
    length: usize,
    unwritten: Vec<u8>,
}

/// What a gateway that did not shut down left behind.
#[derive(Default)]
pub struct Recovered {
    /// Oldest first, each with its family's id.
    pub excerpts: Vec<(String, Evidence)>,
    pub may_be_incomplete: bool,
}

impl Spill {
    /// What is recovered stays on disk until [`Self::finish_folding`].
    pub fn open(store: &Path, has_tasks: bool) -> io::Result<(Self, Recovered)> {
        let [current, previous, folded] = ["excerpts", "folding", "folded"].map(|ending| store.with_extension(ending));
        let mut recovered = Recovered::default();
        [&previous, &current].into_iter().try_for_each(|file| recover(file, &mut recovered))?;
        if !(current.try_exists()? || previous.try_exists()? || folded.try_exists()?) {
            recovered.may_be_incomplete = has_tasks;
            if !has_tasks {
                File::create(&folded)?;
            }
        }
        if recovered.may_be_incomplete && has_tasks {
            // A file that is missing or empty would be started afresh, and look whole after a crash before the next fold.
            File::options().create(true).append(true).open(&current)?.write_all(b"\n")?;
            tracing::warn!(
                "store.excerpts is damaged, missing or older than this boot, so open tasks count as having read content \
                 that was never examined"
            );
        }
        let length = recovered.excerpts.len() + usize::from(recovered.may_be_incomplete);
        Ok((Self { open: Mutex::new(Open { length, ..Open::default() }), current, previous, folded }, recovered))
    }

    pub fn queue(&self, family: &str, excerpts: &Evidence) -> io::Result<()> {
        // Led by a line break, in case the last write was cut short.
        let mut line = Vec::with_capacity(1024);
        line.push(b'\n');
        serde_json::to_writer(&mut line, &(family, excerpts))?;
        if self.open.lock().unwritten.len() > MOST_UNWRITTEN {
            self.write()?;
        }
        let mut open = self.open.lock();
        open.length += line.len();
        open.unwritten.extend(line);
        Ok(())
    }

    /// After a failure the lines go on waiting, so nobody takes them for written. One that is repeated does no harm.
    pub fn write(&self) -> io::Result<()> {
        let Open { file, unwritten, .. } = &mut *self.open.lock();
        if !unwritten.is_empty() {
            let file = match file {
                Some(file) => file,
                None => file.insert(self.create()?),
            };
            file.write_all(unwritten)?;
            unwritten.clear();
            unwritten.shrink_to(1 << 16);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.open.lock().length
    }

    /// Sets the lines so far aside, unless an earlier fold has yet to finish.
    pub fn begin_folding(&self) -> io::Result<()> {
        let mut slot = self.open.lock();
        if !self.previous.try_exists()? {
            unless_absent(fs::rename(&self.current, &self.previous))?;
            (slot.file, slot.length) = (None, slot.unwritten.len());
        }
        Ok(())
    }

    pub fn finish_folding(&self) -> io::Result<()> {
        let _no_writes = self.open.lock();
        if !self.current.try_exists()? {
            File::create(&self.folded)?;
        }
        unless_absent(fs::remove_file(&self.previous))
    }

    fn create(&self) -> io::Result<File> {
        let mut file = File::options().create(true).append(true).open(&self.current)?;
        if file.metadata()?.len() == 0 {
            file.write_all(warden_enforcer::boot_id()?.as_bytes())?;
        }
        unless_absent(fs::remove_file(&self.folded))?;
        // The file must be found after a power cut, even if nothing in it is.
        sync_folder(&self.current).map(|()| file)
    }
}

fn recover(path: &Path, recovered: &mut Recovered) -> io::Result<()> {
    let mut lines = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => BufReader::new(file?).split(b'\n'),
    };
    let boot = lines.next().transpose()?.unwrap_or_default();
    recovered.may_be_incomplete |= boot != warden_enforcer::boot_id()?.as_bytes();
    for line in lines {
        match serde_json::from_slice(&line?) {
            Ok(excerpts) => recovered.excerpts.push(excerpts),
            Err(_) => recovered.may_be_incomplete = true,
        }
    }
    Ok(())
}

#[test]
fn a_lost_file_is_still_missed_after_a_second_crash() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("store.redb");
    let (spill, _) = Spill::open(&store, true)?;
    spill.create()?;
    let (spill, recovered) = Spill::open(&store, true)?;
    assert!(recovered.may_be_incomplete);
    spill.begin_folding().and_then(|()| spill.finish_folding())?;
    assert!(!Spill::open(&store, true)?.1.may_be_incomplete);
    Ok(())
}
