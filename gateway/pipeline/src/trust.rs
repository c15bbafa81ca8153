//! The trust score: what moves it, and how far.

mod conduct;

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use warden_model::Digest;
pub use warden_policy::Trust;

pub use self::conduct::Conduct;

/// Time gives back one point for each of these, up to a new caller's score.
const RECOVERY: SignedDuration = SignedDuration::from_mins(1);
/// Work earns nothing this soon after any other move, so doing more of it earns no more.
const WORK_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// A call that is tried again within this time counts once.
const RETRY_WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// The most that one launched task takes from its agent. It bears the rest alone.
const TASK_SHARE: i32 = 100;
/// All of them together take it no lower than this, so however many go wrong, the next can still delegate.
const SHARED_FLOOR: i32 = 500;
const MOST_MOVES: usize = 32;
const MOST_DEBTS: usize = 64;

/// One caller's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reputation {
    score: Trust,
    /// Up to when time has been counted.
    settled: Timestamp,
    /// It has been suspended since an operator last reset it, so its work earns nothing.
    pub flagged: bool,
    /// The oldest first.
    pub moves: VecDeque<Move>,
    debts: Vec<Debt>,
}

/// What one launched task has lost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Debt {
    /// Its root's id.
    task: String,
    points: i32,
    /// The part that its agent has lost too.
    borne: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub time: Timestamp,
    pub conduct: Conduct,
    /// What it changed the caller's score by, and to.
    pub points: i32,
    pub score: Trust,
    pub action: String,
    pub task: String,
    /// A receipt's id or, for a denial, a hold's.
    pub evidence: String,
    call: Digest,
}

/// Something that a caller did.
#[derive(Clone, Copy)]
pub struct Deed<'a> {
    pub conduct: Conduct,
    /// The same for each try of one call.
    pub call: Digest,
    pub action: &'a str,
    /// The root task's id.
    pub task: &'a str,
    /// The task is one of many that the agent runs, each perhaps for another person.
    pub is_shared: bool,
    pub evidence: &'a str,
}

impl Reputation {
    pub fn score(&self, now: Timestamp) -> Trust {
        self.score.plus(self.recovered(now)).min(Trust::NEW).max(self.score)
    }

    /// The score that calls in this root task are judged by.
    pub fn score_in(&self, task: &str, now: Timestamp) -> Trust {
        let own = self.debts.iter().find(|debt| debt.task == task).map_or(0, |debt| debt.points - debt.borne);
        self.score(now).plus(-(own - self.recovered(now)).max(0))
    }

    /// The tasks that stand lower than their caller.
    pub fn lagging_tasks(&self, now: Timestamp) -> impl Iterator<Item = (&str, Trust)> {
        let tasks = self.debts.iter().map(move |debt| (debt.task.as_str(), self.score_in(&debt.task, now)));
        tasks.filter(move |(_, score)| *score < self.score(now))
    }

    /// For one that has ended, so that its debt crowds out no open task's. Says whether it had one.
    pub fn forget_task(&mut self, task: &str) -> bool {
        self.take_debt(task).is_some()
    }

    pub fn can_earn(&self, now: Timestamp) -> bool {
        let has_rested = self.moves.back().is_none_or(|last| now.duration_since(last.time) >= WORK_INTERVAL);
        has_rested && !self.flagged && self.score < Trust::FULL
    }

    /// For a clock that was set forwards by `jump`. Nothing stays dated after `now`. Says whether anything changed.
    pub fn shift(&mut self, jump: SignedDuration, now: Timestamp) -> bool {
        let before = (self.settled, self.moves.back().map(|last| last.time));
        self.settled = self.settled.checked_add(jump).map_or(now, |settled| settled.min(now));
        self.moves.iter_mut().for_each(|it| it.time = it.time.min(now));
        before != (self.settled, self.moves.back().map(|last| last.time))
    }

    /// Whether an approval could have anything to undo.
    pub fn has_escalated(&self) -> bool {
        self.moves.iter().any(|it| it.conduct == Conduct::Escalation)
    }

    /// Says whether the deed counted.
    pub fn add(&mut self, deed: Deed<'_>, now: Timestamp) -> bool {
        if !self.counts(deed, now) {
            return false;
        }
        self.settle(now);
        let (before, points) = (self.score, deed.conduct.points());
        let is_shared = deed.is_shared && deed.conduct != Conduct::Work;
        self.score = before.plus(if is_shared { self.share(deed.task, points) } else { points });
        if deed.conduct == Conduct::Approval {
            // Time may have given back the escalation's points already.
            let earlier = self.moves.iter().map(|it| it.score.plus(-it.points.min(0)));
            self.score = self.score.min(earlier.fold(before.max(Trust::NEW), Trust::max));
        }
        self.flagged |= deed.conduct == Conduct::Suspension;

        // A run of work is one move, or it would soon push out the falls.
        let run = self.moves.pop_back_if(|last| last.conduct == Conduct::Work && deed.conduct == Conduct::Work);
        if self.moves.len() == MOST_MOVES {
            self.moves.pop_front();
        }
        self.moves.push_back(Move {
            time: now,
            conduct: deed.conduct,
            points: self.score.points() - before.points() + run.map_or(0, |run| run.points),
            score: self.score,
            action: deed.action.to_owned(),
            task: deed.task.to_owned(),
            evidence: deed.evidence.to_owned(),
            call: deed.call,
        });
        true
    }

    fn counts(&self, deed: Deed<'_>, now: Timestamp) -> bool {
        let earlier = || self.moves.iter().rfind(|earlier| earlier.call == deed.call);
        match deed.conduct {
            Conduct::Work => self.can_earn(now),
            Conduct::Approval => earlier().is_some_and(|earlier| earlier.conduct == Conduct::Escalation),
            Conduct::Denial | Conduct::Escape | Conduct::Suspension => true,
            Conduct::Slip | Conduct::Refusal | Conduct::Escalation | Conduct::Violation => {
                !earlier().is_some_and(|earlier| {
                    earlier.conduct == deed.conduct && now.duration_since(earlier.time) < RETRY_WINDOW
                })
            }
        }
    }

    /// A clock that was set back recovers nothing.
    fn recovered(&self, now: Timestamp) -> i32 {
        (now.duration_since(self.settled).as_secs() / RECOVERY.as_secs()).clamp(0, Trust::FULL.points().into()) as i32
    }

    fn settle(&mut self, now: Timestamp) {
        let recovered = self.recovered(now);
        self.score = self.score(now);
        for debt in &mut self.debts {
            debt.points -= recovered;
            debt.borne = debt.borne.min(debt.points);
        }
        self.debts.retain(|debt| debt.points > 0);
        // Part of a minute is carried over, so that frequent moves do not stop the clock.
        let counted = self.settled.checked_add(RECOVERY * recovered).ok();
        self.settled = counted.filter(|_| recovered < Trust::FULL.points()).unwrap_or(now);
    }

    /// Puts points to a task's account, and gives the part that its agent bears too.
    fn share(&mut self, task: &str, points: i32) -> i32 {
        let before = self.take_debt(task).unwrap_or_default();
        let owed = (before.points - points).clamp(0, Trust::FULL.points());
        let room = (self.score.points() - SHARED_FLOOR).min(-points).max(0);
        let borne = (before.borne + room).min(owed).min(TASK_SHARE);
        self.debts.sort_by_key(|debt| debt.borne - debt.points);
        self.debts.truncate(MOST_DEBTS - 1);
        self.debts.push(Debt { task: task.to_owned(), points: owed, borne });
        before.borne - borne
    }

    fn take_debt(&mut self, task: &str) -> Option<Debt> {
        let known = self.debts.iter().position(|debt| debt.task == task);
        known.map(|index| self.debts.swap_remove(index))
    }
}
