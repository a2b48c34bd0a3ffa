//! Keeps a capture that runs for months from accumulating processes that ended long ago, with their names and call
//! sites.

use cuspy_format::recording::Origin;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{Event, Fact, Kind, NameId, Nanos, SiteId};
use crate::job::Rank;
use crate::timeline::{Process, Timeline};

/// The most names, and the most sites, that one `Expired` fact lists. The rest expire at the next pass.
const MAX_EXPIRED: usize = 50_000;

pub struct Retention {
    /// For how long an ended process is remembered.
    remember: Nanos,
    last_pass: Nanos,
    /// Processes that had the same id share an entry.
    uses: FxHashMap<u32, Uses>,
}

/// The definitions that a process has referred to, or has inherited.
#[derive(Clone, Default)]
struct Uses {
    names: FxHashSet<NameId>,
    sites: FxHashSet<SiteId>,
    ended: Option<Nanos>,
}

impl Retention {
    pub fn new(remember: Nanos) -> Self {
        Retention { remember, last_pass: 0, uses: FxHashMap::default() }
    }

    #[inline]
    pub fn note(&mut self, event: &Event) {
        let (uses, pid) = (&mut self.uses, event.pid);
        match (&event.kind, event.as_fact()) {
            (Kind::Enter { name: Some(id), .. }, _) | (_, Some(Fact::Name { id, .. })) => {
                uses.entry(pid).or_default().names.insert(*id);
            }
            (Kind::Return { site: Some(id), .. }, _) => _ = uses.entry(pid).or_default().sites.insert(*id),
            (_, Some(Fact::Started(Origin::Forked { parent, .. }))) => {
                let inherited = uses.get(parent).map(|theirs| theirs.names.clone()).unwrap_or_default();
                if !inherited.is_empty() {
                    uses.entry(pid).or_default().names.extend(inherited);
                }
            }
            (_, Some(Fact::Exited { .. })) => {
                _ = uses.entry(pid).and_modify(|it| it.ended = Some(event.time))
            }
            _ => {}
        }
    }

    /// The facts that make the timeline forget what is no longer needed, each with its process id.
    pub fn expire(&mut self, timeline: &Timeline, now: Nanos) -> Vec<(u32, Fact)> {
        if now < self.last_pass + self.remember / 8 {
            return Vec::new();
        }
        self.last_pass = now;
        let mut facts = self.forgettable(timeline, now);
        // A process that this pass forgets is still in the timeline, so its names expire at the next pass.
        self.uses.retain(|&pid, uses| {
            timeline.process(pid).is_some() || *uses.ended.get_or_insert(now) + self.remember >= now
        });
        let used_names: FxHashSet<_> = self.uses.values().flat_map(|uses| &uses.names).collect();
        let used_sites: FxHashSet<_> = self.uses.values().flat_map(|uses| &uses.sites).collect();
        let (names, sites) = timeline.dictionary.ids();
        let names: Vec<_> = names.filter(|id| !used_names.contains(id)).take(MAX_EXPIRED).collect();
        let sites: Vec<_> = sites.filter(|id| !used_sites.contains(id)).take(MAX_EXPIRED).collect();
        if !names.is_empty() || !sites.is_empty() {
            facts.push((0, Fact::Expired { names, sites }));
        }
        facts
    }

    /// The facts that forget processes which ended long ago. The parent or a peer rank of a living process is kept,
    /// since its death may be why that process hangs.
    fn forgettable(&self, timeline: &Timeline, now: Nanos) -> Vec<(u32, Fact)> {
        let job = |process: &Process| Rank::job_of(&process.identity.env);
        let living = timeline.processes().filter(|process| process.exit.is_none());
        let living: Vec<_> = living.map(|process| (process, job(process))).collect();
        let is_forgettable = |process: &&Process| {
            let Some(exit) = process.exit.filter(|exit| exit.time + self.remember < now) else {
                return false;
            };
            let own = job(process);
            let depends_on_it = |(other, theirs): &(&Process, _)| {
                // A rank's children inherit its variables, and are no ranks.
                let is_peer = own.is_some() && own == *theirs && other.rank() != process.rank();
                other.since <= exit.time && (other.parent() == Some(process.pid) || is_peer)
            };
            !timeline.header.roots.contains(&process.pid) && !living.iter().any(depends_on_it)
        };
        let forget = |process: &Process| (process.pid, Fact::Forgotten { since: process.since });
        timeline.processes().filter(is_forgettable).map(forget).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Header;
    use crate::loader::Search;
    use crate::snapshot::Identity;

    #[test]
    fn an_ended_process_and_its_names_expire_unless_a_living_process_depends_on_it() {
        let (mut timeline, mut retention) = (Timeline::new(Header::default()), Retention::new(100));
        let forked = Origin::Forked { parent: 2, borrowed: false };
        for (pid, origin, rank, end) in [
            (1, Origin::Discovered, None, Some(10)),
            (2, Origin::Discovered, None, Some(10)),
            (3, forked, None, None),
            (4, Origin::Discovered, Some("0"), Some(10)),
            (5, Origin::Discovered, Some("1"), None),
            (6, Origin::Discovered, None, Some(250)),
            (7, Origin::Discovered, Some("1"), Some(10)),
        ] {
            let env = rank.map(|rank| ("RANK".into(), rank.into())).into_iter().collect();
            let facts = [
                Fact::Started(origin),
                Fact::Identity(Identity { pid, env, ..Identity::default() }),
                Fact::LoadFailed(Search::default()),
                Fact::Name { id: NameId(pid), text: String::new(), inferred: false },
            ];
            let exit = end.map(|time| Event::fact(time, pid, 0, Fact::Exited { status: None }));
            for event in facts.map(|fact| Event::fact(0, pid, 0, fact)).iter().chain(&exit) {
                retention.note(event);
                timeline.apply(event);
            }
        }
        for now in [200, 300] {
            for (pid, fact) in retention.expire(&timeline, now) {
                timeline.apply(&Event::fact(now, pid, 0, fact));
            }
        }
        let kept = |is_kept: &dyn Fn(u32) -> bool| (1..=7).filter(|&pid| is_kept(pid)).collect::<Vec<_>>();
        assert_eq!(kept(&|pid| timeline.process(pid).is_some()), [2, 3, 4, 5, 6]);
        assert_eq!(kept(&|id| timeline.dictionary.name(Some(NameId(id))).is_some()), [2, 3, 4, 5, 6]);
        assert_eq!(retention.uses.len(), 5);
    }
}
