//! Ends, at the start, the holds and grants that the receipts have ended. A store that was edited, or restored from an
//! older copy, would otherwise bring back an approval that was used or a grant that was revoked.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize, de::IgnoredAny};
use warden_model::Verdict;
use warden_pipeline::judge::{GrantRecord, HoldRecord};
use warden_registry::Status;

use crate::{gateway::Gateway, store::Docket};

/// What a receipt says of a hold or a grant. It can only end one, so its signature need not be checked.
#[derive(Deserialize)]
struct Mention {
    time: Timestamp,
    event: Option<String>,
    verdict: Option<Verdict>,
    hold: Option<String>,
    resolution: Option<IgnoredAny>,
    grant_id: Option<String>,
}

impl Gateway {
    /// Reads back only as far as the oldest hold or grant that is open.
    pub fn reconcile_holds(&self, receipts: &Path) -> io::Result<()> {
        let (docket, now) = (&mut *self.store.docket.lock(), Timestamp::now());
        let ttl = self.catalog.load().config.hold_ttl;
        let holds = docket.open_holds().map(|record| &record.hold).filter(|hold| now < hold.expires);
        // No signature covers `created`.
        let mut since = holds.map(|hold| hold.created.min(hold.expires.checked_sub(ttl).unwrap_or(now))).min();
        let grants = docket.grants().iter().filter(|(_, record)| record.is_in_force(now));
        let mut unseen: HashSet<_> = grants.map(|(id, _)| id.clone()).collect();
        for segment in warden_receipts::segments(receipts)?.iter().rev() {
            if since.is_none() && unseen.is_empty() {
                break;
            }
            read_mentions(segment, |mention| {
                since.take_if(|since| mention.time < *since);
                if let Some(id) = &mention.grant_id {
                    unseen.remove(id);
                }
                mention.apply(docket);
            })?;
        }
        // A replica's log never held the grants that the others made.
        if self.catalog.load().config.store.is_none() && warden_receipts::missing_at_start(receipts) > 0 {
            for record in unseen.iter().filter_map(|id| docket.grants().get(id).cloned()).collect::<Vec<_>>() {
                tracing::warn!("grant {} ends, as a receipt that revoked it could have been pruned", record.grant.id());
                drop(docket.put_grant(GrantRecord { is_revoked: true, ..record }));
            }
        }
        Ok(())
    }
}

impl Mention {
    fn apply(&self, docket: &mut Docket) {
        let record = self.hold.as_ref().and_then(|id| docket.hold(id)).filter(|record| record.is_open());
        if let Some((record, status)) = record.zip(self.ending()) {
            tracing::warn!("the store has hold {} open, but its receipts say {}", record.hold.id, status.as_str());
            let mut ended = HoldRecord::clone(&record);
            ended.hold.status = status;
            drop(docket.put(ended));
        }
        let revoked = self.grant_id.as_ref().filter(|_| self.event.as_deref() == Some("revoked"));
        if let Some(record) = revoked.and_then(|id| docket.grants().get(id)).filter(|it| !it.is_revoked).cloned() {
            tracing::warn!("the store has grant {} in force, but its receipts say revoked", record.grant.id());
            drop(docket.put_grant(GrantRecord { is_revoked: true, ..record }));
        }
    }

    fn ending(&self) -> Option<Status> {
        let Some(event) = &self.event else {
            let status = if self.resolution.is_some() { Status::Used } else { Status::Cleared };
            return self.verdict.is_some_and(Verdict::forwards).then_some(status);
        };
        [Status::Denied, Status::Expired, Status::Withdrawn].into_iter().find(|status| status.as_str() == event)
    }
}

/// Gives the first receipt too, as it dates the segment.
fn read_mentions(segment: &Path, mut visit: impl FnMut(Mention)) -> io::Result<()> {
    let members = [r#""hold":""#, r#""grant_id":""#].map(Finder::new);
    for (index, line) in BufReader::new(File::open(segment)?).split(b'\n').enumerate() {
        let line = line?;
        if (index == 0 || members.iter().any(|member| member.find(&line).is_some()))
            && let Ok(mention) = serde_json::from_slice(&line)
        {
            visit(mention);
        }
    }
    Ok(())
}
