//! Checks the relative links of README.md and of every page under docs/.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize().unwrap()
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

fn all_pages() -> Vec<PathBuf> {
    let mut pages = pages_under(&repository().join("docs"));
    pages.push(repository().join("README.md"));
    pages
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let markdown = fs::read_to_string(page).unwrap();
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in Parser::new(&markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let anchor = heading.to_lowercase().replace(' ', "-");
                anchors.push(anchor.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', ""));
            }
            _ => {}
        }
    }
    anchors
}

struct Link {
    file: PathBuf,
    anchor: Option<String>,
}

/// The links and images of a page that point into the repository.
fn relative_links(page: &Path) -> Vec<Link> {
    let markdown = fs::read_to_string(page).unwrap();
    let mut links = Vec::new();
    for event in Parser::new(&markdown) {
        let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else { continue };
        if dest_url.contains("://") {
            continue;
        }
        let (path, anchor) = match dest_url.split_once('#') {
            Some((path, anchor)) => (path, Some(anchor.to_owned())),
            None => (&*dest_url, None),
        };
        let file = if path.is_empty() { page.to_owned() } else { page.parent().unwrap().join(path) };
        links.push(Link { file, anchor });
    }
    links
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in all_pages() {
        for Link { file, anchor } in relative_links(&page) {
            if !file.exists() {
                broken.push(format!("{}: there is no {}", page.display(), file.display()));
            } else if let Some(anchor) = anchor
                && !anchors(&file).contains(&anchor)
            {
                broken.push(format!("{}: {} has no heading #{anchor}", page.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn every_page_is_listed_in_a_table_of_contents() {
    let listed: BTreeSet<_> = ["README.md", "docs/dev/README.md"]
        .into_iter()
        .flat_map(|contents| relative_links(&repository().join(contents)))
        .filter_map(|link| link.file.canonicalize().ok())
        .collect();
    let mut unlisted = pages_under(&repository().join("docs"));
    unlisted.retain(|page| !listed.contains(page));
    assert!(unlisted.is_empty(), "list these pages in README.md or docs/dev/README.md: {unlisted:?}");
}
