//! Sorts processes into jobs, with one process for each rank.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cuspy_format::snapshot::CommunicatorStage;

use super::member::Member;

/// Each job's members, in the order of their ranks.
pub fn gather(mut members: Vec<Member>) -> Vec<Vec<Member>> {
    drop_bystanders(&mut members);
    disown_shared_ranks(&mut members);
    members.sort_by_key(|member| (Reverse(member.claim), member.process));
    let mut jobs: Vec<(BTreeSet<u32>, Vec<Member>)> = Vec::new();
    for mut cluster in by_communicator(members) {
        // A rank in a small communicator, as between a pipeline's stages, is no rank of the job.
        let mut seen = BTreeSet::new();
        if !cluster.iter().filter_map(|member| member.rank).all(|it| seen.insert(it.rank)) {
            cluster.iter_mut().for_each(|member| member.rank = None);
        }
        let ranks: BTreeSet<_> = cluster.iter().filter_map(|member| Some(member.rank?.rank)).collect();
        let size = |member: &Member| member.rank.and_then(|rank| rank.size);
        let is_same_job = |job: &[Member]| {
            job[0].job_key == cluster[0].job_key && (ranks.is_empty() || size(&job[0]) == size(&cluster[0]))
        };
        let has_job = jobs.iter().any(|(_, job)| is_same_job(job));
        match jobs.iter_mut().find(|(taken, job)| is_same_job(job) && taken.is_disjoint(&ranks)) {
            Some((taken, job)) => {
                taken.extend(ranks);
                job.extend(cluster);
            }
            // This is a wrapper or a helper, which has only inherited its rank.
            None if has_job && !cluster[0].claim.has_communicator => {}
            None => jobs.push((ranks, cluster)),
        }
    }
    let mut jobs: Vec<_> = jobs.into_iter().map(|(_, job)| job).collect();
    jobs.retain(|job| job.iter().any(|member| member.claim.takes_part));
    for job in &mut jobs {
        job.sort_by_key(|member| {
            (member.rank.map_or(u32::MAX, |rank| rank.rank), member.pid, member.process)
        });
    }
    jobs
}

/// A process with no sign of a rank counts only beside siblings that are making their first communicator.
fn drop_bystanders(members: &mut Vec<Member>) {
    let is_joining = |member: &&Member| {
        let has_joined = member.read_communicators().iter().any(|it| it.stage != CommunicatorStage::Joining);
        member.is_making_communicator && !has_joined
    };
    let joining: BTreeSet<_> =
        members.iter().filter(is_joining).map(|member| member.job_key.clone()).collect();
    members.retain(|member| !member.is_only_sibling || joining.contains(&member.job_key));
}

/// After a late attach, several users of NCCL with one rank are workers that one of the launcher's tasks has started.
/// None of them is a mere helper, and their ranks are unknown.
fn disown_shared_ranks(members: &mut Vec<Member>) {
    let uses_nccl = |member: &Member| member.claim.uses_nccl;
    let is_worker = |member: &&Member| {
        uses_nccl(member) && member.exit.is_none() && member.communicators.values().all(|it| it.id.is_none())
    };
    let ranks = members.iter().filter(is_worker).filter_map(|it| Some((&it.job_key, it.rank?.rank)));
    let mut seen = BTreeSet::new();
    let shared: BTreeSet<_> = ranks.filter(|it| !seen.insert(*it)).map(|(key, _)| key.clone()).collect();
    members.retain(|member| uses_nccl(member) || !shared.contains(&member.job_key));
    members
        .iter_mut()
        .filter(|member| shared.contains(&member.job_key))
        .for_each(|member| member.rank = None);
}

/// Puts together the members that share a communicator, and keeps their order.
fn by_communicator(members: Vec<Member>) -> impl Iterator<Item = Vec<Member>> {
    fn first_of(links: &mut [usize], mut index: usize) -> usize {
        while links[index] != index {
            links[index] = links[links[index]];
            index = links[index];
        }
        index
    }
    let (mut links, mut holders) = ((0..members.len()).collect::<Vec<_>>(), BTreeMap::new());
    for (index, member) in members.iter().enumerate() {
        let hashes = member.read_communicators().iter().map(|communicator| communicator.hash);
        for id in member.communicators.values().filter_map(|communicator| communicator.id).chain(hashes) {
            let holder = *holders.entry(id).or_insert(index);
            let (one, other) = (first_of(&mut links, holder), first_of(&mut links, index));
            links[one.max(other)] = one.min(other);
        }
    }
    let mut clusters: BTreeMap<usize, Vec<Member>> = BTreeMap::new();
    for (index, member) in members.into_iter().enumerate() {
        clusters.entry(first_of(&mut links, index)).or_default().push(member);
    }
    clusters.into_values()
}
