//! Lists of hosts, as people and Slurm write them: `a,b`, one a line, or `node[01-04,07]`.

use std::collections::BTreeSet;

const MAX_HOSTS: usize = 1 << 16;

#[derive(Clone)]
pub struct HostList(pub Vec<String>);

pub fn parse(text: &str) -> Result<HostList, String> {
    let (mut hosts, mut in_brackets) = (Vec::new(), false);
    let ends_word = |letter: char| {
        in_brackets = letter == '[' || in_brackets && letter != ']';
        !in_brackets && (letter == ',' || letter.is_whitespace())
    };
    for word in text.trim_start_matches('\u{feff}').split(ends_word).filter(|word| !word.is_empty()) {
        expand("", word, &mut hosts)?;
    }
    if hosts.is_empty() { Err("the list is empty".into()) } else { Ok(HostList(hosts)) }
}

/// Each host once, in the order given.
pub fn distinct(lists: &[HostList]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    lists.iter().flat_map(|list| &list.0).filter(|host| seen.insert(*host)).cloned().collect()
}

fn expand(start: &str, rest: &str, hosts: &mut Vec<String>) -> Result<(), String> {
    let Some((before, after)) = rest.split_once('[') else { return add(format!("{start}{rest}"), hosts) };
    let (ranges, after) = after.split_once(']').ok_or_else(|| format!("`{start}{rest}` lacks a `]`"))?;
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first.parse::<u32>().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
        let (from, to) =
            numbers.ok_or_else(|| format!("`{range}` is no number, and no range such as 01-04"))?;
        for number in from..=to {
            expand(&format!("{start}{before}{number:0width$}", width = first.len()), after, hosts)?;
        }
    }
    Ok(())
}

/// A name goes on a launcher's command line, so it must look like neither an option nor shell code.
fn add(host: String, hosts: &mut Vec<String>) -> Result<(), String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "._-:@/%+".contains(letter);
    if host.starts_with('-') || !host.chars().all(is_plain) {
        return Err(format!("`{}` is not the name of a host", host.escape_debug()));
    }
    if hosts.len() == MAX_HOSTS {
        return Err(format!("there are more than {MAX_HOSTS} hosts"));
    }
    hosts.push(host);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(text: &str) -> String {
        distinct(&[parse(text).unwrap()]).join(" ")
    }

    #[test]
    fn lists_are_read_as_people_save_them() {
        for text in ["a,b", "a, b,", "a\nb\n", "\u{feff}a\r\nb\r\n\r\n", " a\tb a "] {
            assert_eq!(hosts(text), "a b", "{text:?}");
        }
        assert_eq!(hosts("me@a.example,pod/b,fe80::1%eth0"), "me@a.example pod/b fe80::1%eth0");
    }

    #[test]
    fn ranges_keep_their_zeros() {
        assert_eq!(hosts("n[08-10, 3],x"), "n08 n09 n10 n3 x");
        assert_eq!(hosts("r[1-2]n[9-10].ib"), "r1n9.ib r1n10.ib r2n9.ib r2n10.ib");
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in
            ["", ",", "-oProxyCommand=x", "a;b", "$(a)", "a'b", "n[1", "n[]", "n[2-1]", "n[0-999][0-999]"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
