//! Limits on one header or fact. Three bytes of JSON can become hundreds in memory, so they apply before parsing.

const MAX_STRING: usize = 1 << 20;
/// A snapshot's tree of children takes up to 36.
const MAX_NESTING: usize = 64;
const MAX_ENTRIES: u32 = 1 << 16;
/// As many as a chunk full of real stack frames has.
const MAX_CONTAINERS: u32 = 1 << 18;
const MAX_VALUES: u32 = 1 << 21;

/// Names the limit that `json` passes, if any. Whether it is well formed is left to the parser.
pub fn check(mut json: &[u8]) -> Result<(), &'static str> {
    // The entries so far of each list or object that is open.
    let (mut entries, mut depth, mut containers, mut values) = ([0; MAX_NESTING + 1], 0, 0, 0);
    let within = |is_within: bool, limit| if is_within { Ok(()) } else { Err(limit) };
    while let Some(&byte) = json.split_off_first() {
        match byte {
            b'"' => within(skip_string(&mut json) <= MAX_STRING, "1 MiB in one string")?,
            b'[' | b'{' => {
                (depth, containers) = (depth + 1, containers + 1);
                within(depth <= MAX_NESTING, "64 levels of nesting")?;
                within(containers <= MAX_CONTAINERS, "262,144 lists and objects in one fact")?;
                entries[depth] = 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => {
                (entries[depth], values) = (entries[depth] + 1, values + 1);
                within(entries[depth] <= MAX_ENTRIES, "65,536 frames, threads or other entries in one list")?;
                within(values < MAX_VALUES, "2,097,152 values in one fact")?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Moves past the closing quote, and gives the length before it.
fn skip_string(json: &mut &[u8]) -> usize {
    let mut len = 0;
    while let Some(found) = json.get(len..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        len += found;
        if json[len] == b'"' {
            *json = &json[len + 1..];
            return len;
        }
        len += 2;
    }
    std::mem::take(json).len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_number_and_no_more() {
        let list = |entry: &str, count: usize| format!("[{}]", vec![entry; count].join(","));
        let shapes: [(usize, &dyn Fn(usize) -> String); 3] = [
            (MAX_STRING, &|len| format!("\"{}\"", "a".repeat(len))),
            (MAX_NESTING, &|depth| "[".repeat(depth) + &"]".repeat(depth)),
            (MAX_ENTRIES as usize, &|count| list("0", count)),
        ];
        for (limit, shape) in shapes {
            assert_eq!([limit, limit + 1].map(|size| check(shape(size).as_bytes()).is_ok()), [true, false]);
        }
        assert!(check(list(&list("{}", 600), 600).as_bytes()).unwrap_err().contains("objects"));
        assert!(check(list(&list("0", 1500), 1500).as_bytes()).unwrap_err().contains("values"));
    }

    #[test]
    fn what_is_inside_a_string_does_not_count() {
        let brackets = "[".repeat(100);
        assert!(check(format!(r#"["\"{brackets}\\", "\"#).as_bytes()).is_ok());
        assert!(check(format!(r#"["\\"{brackets}"#).as_bytes()).is_err());
    }
}
