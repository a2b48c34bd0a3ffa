//! Keeps the lists of blind spots short, without ever dropping one.

use cuspy_format::checkpoint::BlindSpot;
use cuspy_format::event::Nanos;
use cuspy_format::recording::Blindness;

/// This many spots with the same reason are listed. Further ones are merged.
const MAX_LISTED: usize = 64;

/// Adds a spot that has a reason.
pub(super) fn add(spots: &mut Vec<BlindSpot>, spot: BlindSpot) {
    let is_alike =
        |other: &&BlindSpot| other.why == spot.why && other.until.is_some() == spot.until.is_some();
    match spot.why {
        Some(why) if spots.iter().filter(is_alike).count() >= MAX_LISTED => {
            add_unlisted(spots, why, spot.from, spot.until)
        }
        _ => spots.push(spot),
    }
}

/// Widens the spot that stands for those with this reason which are not listed. It names no library, so the analysis
/// assumes that it concerns every one. Spots that have ended are merged apart from those that last.
pub(super) fn add_unlisted(
    spots: &mut Vec<BlindSpot>,
    why: Blindness,
    from: Option<Nanos>,
    until: Option<Nanos>,
) {
    let is_merged = |spot: &&mut BlindSpot| {
        spot.why == Some(why) && spot.until.is_some() == until.is_some() && spot.detail == BlindSpot::MORE
    };
    match spots.iter_mut().find(is_merged) {
        Some(spot) => (spot.from, spot.until) = (spot.from.min(from), spot.until.max(until)),
        None => spots.push(BlindSpot {
            from,
            until,
            why: Some(why),
            detail: BlindSpot::MORE.into(),
            ..BlindSpot::default()
        }),
    }
}

/// All losses make one spot, from the first to the last, and so does all damage.
fn widen(spots: &mut Vec<BlindSpot>, time: Nanos, is_match: fn(&BlindSpot) -> bool) -> &mut BlindSpot {
    let index = spots.iter().position(is_match).unwrap_or_else(|| {
        spots.push(BlindSpot { from: Some(time), ..BlindSpot::default() });
        spots.len() - 1
    });
    spots[index].until = Some(time);
    &mut spots[index]
}

pub(super) fn note_loss(spots: &mut Vec<BlindSpot>, time: Nanos, count: u64) {
    let spot = widen(spots, time, |spot| spot.lost > 0);
    spot.lost = spot.lost.saturating_add(count.max(1));
}

pub(super) fn note_damage(spots: &mut Vec<BlindSpot>, time: Nanos, bytes: u64) {
    let spot = widen(spots, time, |spot| spot.damaged > 0);
    spot.damaged = spot.damaged.saturating_add(bytes.max(1));
}
