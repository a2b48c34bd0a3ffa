//! Lists the field names in a MessagePack value without building it. Serde's own tools for finding unknown fields
//! refuse maps whose keys are structures, which checkpoints have.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};

/// Far more than a checkpoint has, so that a list which is cut short still has an unknown name.
const MAX_NAMES: usize = 1 << 16;

/// Collects every string that is the key of a map.
pub struct FieldNames<'a, 'de> {
    pub names: &'a mut BTreeSet<&'de str>,
    pub is_key: bool,
}

impl<'de> DeserializeSeed<'de> for FieldNames<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: Error>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for FieldNames<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    pass_over!(
        visit_unit(),
        visit_bool(bool),
        visit_u64(u64),
        visit_i64(i64),
        visit_f64(f64),
        visit_bytes(&[u8])
    );

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<(), E> {
        if self.is_key && self.names.len() < MAX_NAMES {
            self.names.insert(text);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(FieldNames { names: self.names, is_key: false })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_key_seed(FieldNames { names: self.names, is_key: true })?.is_some() {
            map.next_value_seed(FieldNames { names: self.names, is_key: false })?;
        }
        Ok(())
    }
}
