//! A fact and its [`Addition`] as one JSON object. An addition is a further field, which an earlier reader ignores.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::event::{Addition, Fact};
use crate::recording::Refusal;
use crate::snapshot::{Details, Snapshot};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Extended<'a> {
    Snapshot {
        snapshot: Arc<Snapshot>,
        unstoppable: Cow<'a, [u32]>,
        refused: Cow<'a, Option<Refusal>>,
        details: Option<Arc<Details>>,
    },
}

pub struct StoredFact<'a>(pub &'a Fact, pub Option<&'a Addition>);

impl Serialize for StoredFact<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match *self {
            StoredFact(
                Fact::Snapshot { snapshot, unstoppable, refused },
                Some(Addition::Details(details)),
            ) => {
                let (unstoppable, refused) = (Cow::Borrowed(&unstoppable[..]), Cow::Borrowed(refused));
                Extended::Snapshot {
                    snapshot: snapshot.clone(),
                    unstoppable,
                    refused,
                    details: Some(details.clone()),
                }
                .serialize(output)
            }
            StoredFact(fact, _) => fact.serialize(output),
        }
    }
}

/// Reads a fact as this version writes it.
pub fn parse(json: &[u8]) -> Option<(Fact, Option<Addition>)> {
    if !json.starts_with(br#"{"snapshot":"#) {
        return Some((serde_json::from_slice(json).ok()?, None));
    }
    let Extended::Snapshot { snapshot, unstoppable, refused, details } = serde_json::from_slice(json).ok()?;
    let fact = Fact::Snapshot { snapshot, unstoppable: unstoppable.into(), refused: refused.into_owned() };
    Some((fact, details.map(Addition::Details)))
}

/// The addition of a fact that any version has written, if this version can read it.
pub fn addition(fact: &Value) -> Option<Addition> {
    Deserialize::deserialize(fact.pointer("/snapshot/details")?).ok().map(Addition::Details)
}
