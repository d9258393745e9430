//! Shares `--memory-budget` among all that holds records, in all subscriptions.
//!
//! Two parts are for the brokers' answers and for unpacking them. What is there can be dropped and fetched again, so
//! whoever waits for them gets a turn. The rest is for records that have been read, which stay until they are done or shelved:
//!
//! - Three quarters of it are common. One partition may take three quarters of that, unless it is the only one.
//! - An eighth is an equal floor for each partition that may send, so that a blocked one cannot starve the others.
//! - An eighth is an equal floor for each subscription. It matters when records are larger than a partition's floor.
//!
//! A read takes at least one record, so the last one may pass the limit. Then nobody reads until there is room again.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::AssignmentId;

pub const DEFAULT_BYTES: usize = 64 << 20;

/// Memory that is handed out in the order asked.
#[derive(Clone)]
pub struct Pool {
    free: Arc<Semaphore>,
    size: usize,
}

/// It goes back to its pool when it is dropped.
pub struct Share(OwnedSemaphorePermit);

impl Pool {
    fn new(size: usize) -> Self {
        let size = size.min(u32::MAX as usize);
        Self { free: Arc::new(Semaphore::new(size)), size }
    }

    /// What is larger than the pool takes all of it, and so passes alone.
    pub async fn take(&self, bytes: usize) -> Share {
        Share(self.free.clone().acquire_many_owned(bytes.min(self.size) as u32).await.expect("it is never closed"))
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        self.free.clone().try_acquire_many_owned(bytes.min(self.size) as u32).ok().map(Share)
    }

    pub fn covers(&self, share: &Share, bytes: usize) -> bool {
        share.0.num_permits() >= bytes.min(self.size)
    }

    /// Zero while anybody waits.
    pub fn free_bytes(&self) -> usize {
        self.free.available_permits()
    }

    /// Those who keep what nobody wants now should drop it.
    pub fn is_tight(&self) -> bool {
        self.free_bytes() < self.size / 4
    }
}

impl Share {
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes)));
    }
}

pub struct Budget {
    pub answers: Pool,
    pub unpacking: Pool,
    total: usize,
    /// The part for records that have been read, and what they take of it.
    limit: usize,
    used: AtomicUsize,
    lent: AtomicUsize,
    partitions: AtomicUsize,
    accounts: AtomicUsize,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        let [used, lent, partitions, accounts] = [0; 4].map(AtomicUsize::new);
        let (answers, unpacking) = (Pool::new(total / 16 * 3), Pool::new(total / 16 * 2));
        Self { answers, unpacking, total, limit: total / 16 * 11, used, lent, partitions, accounts }
    }

    pub fn used(&self) -> usize {
        let in_pools: usize = [&self.answers, &self.unpacking].map(|pool| pool.size - pool.free_bytes()).iter().sum();
        self.used.load(Relaxed) + self.lent.load(Relaxed) + in_pools
    }

    /// Takes bytes from the common part for something other than fetched records. The floors stay.
    pub fn lend(self: &Arc<Self>, bytes: usize) -> Loan {
        self.lent.fetch_add(bytes, Relaxed);
        Loan(self.clone(), bytes)
    }
}

pub struct Loan(Arc<Budget>, usize);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.lent.fetch_sub(self.1, Relaxed);
    }
}

/// What one subscription's partitions have taken of the budget.
pub struct Account {
    budget: Arc<Budget>,
    charged: BTreeMap<AssignmentId, usize>,
    total: usize,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        budget.accounts.fetch_add(1, Relaxed);
        Self { budget, charged: BTreeMap::new(), total: 0 }
    }

    pub fn open(&mut self, id: AssignmentId) {
        self.charged.insert(id, 0);
        self.budget.partitions.fetch_add(1, Relaxed);
    }

    pub fn close(&mut self, id: AssignmentId) {
        self.charge(id, 0);
        if self.charged.remove(&id).is_some() {
            self.budget.partitions.fetch_sub(1, Relaxed);
        }
    }

    /// The size of the whole budget.
    pub fn budget_bytes(&self) -> usize {
        self.budget.total
    }

    pub fn partitions(&self) -> Vec<AssignmentId> {
        self.charged.keys().copied().collect()
    }

    /// Notes that the partition now takes `bytes`.
    pub fn charge(&mut self, id: AssignmentId, bytes: usize) {
        let Some(charged) = self.charged.get_mut(&id) else { return };
        let change = bytes.wrapping_sub(std::mem::replace(charged, bytes));
        self.total = self.total.wrapping_add(change);
        self.budget.used.fetch_add(change, Relaxed);
    }

    /// How many more bytes the partition may take. One that may not send, such as a paused one, has no floor.
    pub fn room(&self, id: AssignmentId, may_send: bool) -> usize {
        let Some(&bytes) = self.charged.get(&id) else { return 0 };
        let Budget { limit, used, lent, partitions, accounts, .. } = &*self.budget;
        let [used, lent, partitions, accounts] = [used, lent, partitions, accounts].map(|it| it.load(Relaxed));
        let (eighth, common) = (limit / 8, limit / 4 * 3);
        // A sole partition has no one to leave anything to.
        let (common, cap) = if partitions == 1 { (*limit, *limit) } else { (common, common / 4 * 3) };
        let in_common = cap.saturating_sub(bytes).min(common.saturating_sub(used + lent));
        let has_floor = may_send && (used < limit - eighth || used < *limit && self.total < eighth / accounts);
        let floor = if has_floor { (eighth / partitions).max(1) } else { 0 };
        in_common.max(floor.saturating_sub(bytes))
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.partitions().into_iter().for_each(|id| self.close(id));
        self.budget.accounts.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Records that have been read get 17,600 bytes of it.
    const TOTAL: usize = 25_600;

    fn account(budget: &Arc<Budget>, partitions: u64) -> Account {
        let mut account = Account::new(budget.clone());
        (0..partitions).for_each(|id| account.open(AssignmentId(id)));
        account
    }

    /// Reads once if there is room, and at least a record of this size.
    fn read(account: &mut Account, id: u64, record: usize) -> usize {
        let room = account.room(AssignmentId(id), true);
        let taken = if room > 0 { room.max(record) } else { 0 };
        account.charge(AssignmentId(id), taken);
        taken
    }

    #[test]
    fn a_sole_partition_gets_all_that_is_for_records() {
        assert_eq!(read(&mut account(&Arc::new(Budget::new(TOTAL)), 1), 0, 1), 17_600);
    }

    #[test]
    fn blocked_partitions_leave_the_others_their_floor_unless_those_are_paused() {
        let mut account = account(&Arc::new(Budget::new(TOTAL)), 4);
        let taken: Vec<_> = (0..3).map(|id| read(&mut account, id, 1)).collect();

        assert_eq!(taken, [9900, 3300, 550]);
        assert_eq!([true, false].map(|may_send| account.room(AssignmentId(3), may_send)), [550, 0]);
    }

    #[test]
    fn large_records_stay_within_the_budget_and_leave_room_for_another_subscription() {
        let budget = Arc::new(Budget::new(TOTAL));
        let (mut crowded, mut other) = (account(&budget, 200), account(&budget, 1));

        let taken: usize = (0..200).map(|id| read(&mut crowded, id, 500)).sum();

        assert!((15_400..16_000).contains(&taken), "{taken}");
        assert_eq!(read(&mut other, 0, 500), 500);
        drop((crowded, other));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn what_is_larger_than_a_pool_passes_alone() {
        let pool = Pool::new(100);
        let small = pool.try_take(1).unwrap();
        assert!(pool.try_take(1000).is_none());

        drop(small);
        let mut large = pool.take(1000).now_or_never().unwrap();
        assert!(pool.covers(&large, 1000) && pool.is_tight());
        large.shrink_to(30);
        assert_eq!(pool.free_bytes(), 70);
    }
}
