//! The pages that were computed last, shared between threads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::Tensor;

/// What one computation gives: a row-major part of each tensor that shares it.
pub type Page = Arc<[Tensor]>;

/// The recent pages of one source.
#[derive(Default)]
pub struct PageCache {
    state: Mutex<CacheState>,
    finished: Condvar,
}

#[derive(Default)]
struct CacheState {
    /// The last read comes last.
    kept: VecDeque<(usize, Page)>,
    bytes: usize,
    /// The pages that are being computed, and by whom.
    begun: Vec<(usize, ThreadId)>,
}

/// The caches that hold pages, with their sizes. The last to have grown comes last.
static HOLDERS: Mutex<VecDeque<(Weak<PageCache>, usize)>> = Mutex::new(VecDeque::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Small pages count as larger, which keeps the list short enough to search.
fn weight(page: &Page) -> usize {
    page.iter().map(|part| part.len() * part.dtype().bytes()).sum::<usize>().max(16 << 10)
}

impl PageCache {
    /// A page, from `compute` unless it is kept or another thread soon has it.
    pub fn get(self: &Arc<Self>, index: usize, compute: impl FnOnce() -> Page) -> Page {
        /// Under work stealing, the thread that began a page may be waiting for a job that lies
        /// lower on this thread's stack. So the wait must end, and the page is then computed twice.
        const PATIENCE: Duration = Duration::from_millis(100);
        let mut state = locked(&self.state);
        if let Some(page) = state.recall(index) {
            return page;
        }
        let own = (index, thread::current().id());
        if !state.begun.contains(&own) {
            let is_awaited = |state: &mut CacheState| {
                state.begun.iter().any(|begun| begun.0 == index) && state.recall(index).is_none()
            };
            let waited = self.finished.wait_timeout_while(state, PATIENCE, is_awaited);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if let Some(page) = state.recall(index) {
                return page;
            }
        }
        state.begun.push(own);
        drop(state);
        let page = compute();
        let mut state = locked(&self.state);
        state.begun.retain(|begun| *begun != own);
        state.keep(index, &page);
        let bytes = state.bytes;
        drop(state);
        self.finished.notify_all();
        self.displace_idle(bytes);
        page
    }

    /// Empties the caches that grew longest ago, or each tensor of a model would keep its last pages.
    fn displace_idle(self: &Arc<Self>, bytes: usize) {
        /// One pass reads a few tensors together, however large their pages are.
        const FEWEST: usize = 4;
        const MOST: usize = 64;
        const BUDGET: usize = 128 << 20;
        let (mut holders, own) = (locked(&HOLDERS), Arc::downgrade(self));
        holders.retain(|(cache, _)| cache.strong_count() > 0 && !cache.ptr_eq(&own));
        holders.push_back((own, bytes));
        while holders.len() > MOST
            || holders.len() > FEWEST && holders.iter().map(|held| held.1).sum::<usize>() > BUDGET
        {
            if let Some(idle) = holders.pop_front().and_then(|(cache, _)| cache.upgrade()) {
                let mut state = locked(&idle.state);
                state.kept.clear();
                state.bytes = 0;
            }
        }
    }
}

impl CacheState {
    fn recall(&mut self, index: usize) -> Option<Page> {
        let at = self.kept.iter().rposition(|kept| kept.0 == index)?;
        let kept = self.kept.remove(at)?;
        self.kept.push_back(kept);
        self.kept.back().map(|kept| kept.1.clone())
    }

    fn keep(&mut self, index: usize, page: &Page) {
        /// Twice what a thread reads at once: four chunks of f64 values and their remainders.
        const PER_THREAD: usize = 8 << 20;
        if self.recall(index).is_none() {
            self.kept.push_back((index, page.clone()));
            self.bytes += weight(page);
        }
        // Each thread's read may straddle two pages.
        let threads = rayon::current_num_threads();
        while self.kept.len() > 2 * threads && self.bytes > PER_THREAD * threads {
            self.bytes -= self.kept.pop_front().map_or(0, |oldest| weight(&oldest.1));
        }
    }
}
