//! Drives the real state machine, on several replicas, through seeded schedules of reordered, lost and late messages,
//! crashes and expired leases. The store's commit rule is modelled, in [`database`] and [`turns`].
//!
//! `UCP_SCHEDULES=N cargo test --lib simulation` runs more of them, and `UCP_SEED=N` replays one.

mod calls;
mod children;
mod database;
mod group;
mod provider;
mod quota;
mod shortcut;
mod turns;
mod world;

use shortcut::Shortcut;
use world::World;

const SCHEDULES: u64 = 1400;
/// The search for a schedule that catches a shortcut ends at the first.
const SEARCHED_SCHEDULES: u64 = 20_000;

/// The error says how the promise was broken.
type Checked = Result<(), String>;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap())
}

#[test]
fn rows_end_as_the_provider_has_them_and_never_go_back() {
    let seeds = match setting("UCP_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("UCP_SCHEDULES").unwrap_or(SCHEDULES),
    };
    for seed in seeds {
        assert_eq!(World::new(seed, None).run(), Ok(()), "replay with UCP_SEED={seed}");
    }
}

fn is_caught(shortcut: Shortcut) -> bool {
    for seed in 0..SEARCHED_SCHEDULES {
        let outcome = World::new(seed, Some(shortcut)).run();
        if outcome.is_err_and(|fault| shortcut.explains(&fault)) {
            println!("{shortcut:?} is caught by seed {seed}");
            return true;
        }
    }
    false
}

#[test]
fn each_shortcut_is_caught() {
    let missed: Vec<_> = Shortcut::ALL.into_iter().filter(|shortcut| !is_caught(*shortcut)).collect();
    assert_eq!(missed, []);
}
