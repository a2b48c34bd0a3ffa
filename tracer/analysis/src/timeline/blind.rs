//! The stretches in which calls may be missing.

use cuspy_format::recording::Blindness;
use serde::{Deserialize, Serialize};

use cuspy_format::event::Nanos;

/// A stretch in which calls may be missing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BlindSpot {
    /// From when; none means since the process started.
    pub from: Option<Nanos>,
    /// Until when; none means for good.
    pub until: Option<Nanos>,
    /// Why, unless it is about losses or damage.
    pub why: Option<Blindness>,
    /// The library or error concerned.
    pub detail: String,
    /// How many events were lost.
    pub lost: u64,
    /// How many bytes of the file were unreadable.
    pub damaged: u64,
}

impl BlindSpot {
    /// All losses make one spot, from the first to the last; so does all damage.
    fn widen(spots: &mut Vec<BlindSpot>, time: Nanos, is_it: fn(&BlindSpot) -> bool) -> &mut BlindSpot {
        let index = spots.iter().position(is_it).unwrap_or_else(|| {
            spots.push(BlindSpot { from: Some(time), ..BlindSpot::default() });
            spots.len() - 1
        });
        spots[index].until = Some(time);
        &mut spots[index]
    }

    pub(super) fn note_loss(spots: &mut Vec<BlindSpot>, time: Nanos, count: u64) {
        let spot = BlindSpot::widen(spots, time, |spot| spot.lost > 0);
        spot.lost = spot.lost.saturating_add(count.max(1));
    }

    pub(super) fn note_damage(spots: &mut Vec<BlindSpot>, time: Nanos, bytes: u64) {
        let spot = BlindSpot::widen(spots, time, |spot| spot.damaged > 0);
        spot.damaged = spot.damaged.saturating_add(bytes.max(1));
    }
}
