//! Matching the tensors and files of two sides by name.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use indexmap::IndexMap;

use crate::error;
use crate::error::Result;
use crate::files::{self, Entry, Listing, OtherFile, natural_order};
use crate::report::text::count;

use super::{ComparisonPlan, Criteria, NamedSides};

impl ComparisonPlan {
    /// Matches up the left side, the right side and any reference, which `specs` name in messages.
    /// The listings of the sound runs come last.
    pub fn over(mut found: Vec<Listing>, specs: &[&str], criteria: Criteria) -> Result<Self> {
        let (left, right, reference) = (specs[0], specs[1], specs.get(2));
        let title = format!("{left} vs {right}");
        let sound = criteria.sound.iter().map(String::as_str);
        let all: Vec<&str> = specs.iter().copied().chain(sound).collect();
        name_lone_tensors(&mut found, &all, &title)?;
        let left_out = left_out(&found[..2]);
        let unopened: Vec<String> =
            found.iter().take(2).flat_map(|it| it.unopened.clone()).collect();
        // What lies in a file that cannot be opened is not known to be missing from it.
        let is_unknown = |name: &str| {
            let holds = |file: &String| {
                name.strip_prefix(file).is_some_and(|it| it.starts_with([':', '/']))
            };
            unopened.iter().any(holds)
        };

        let mut matches = IndexMap::<String, NamedSides>::new();
        let mut others = IndexMap::<String, [Option<OtherFile>; 2]>::new();
        for (side, listing) in found.into_iter().enumerate() {
            if side >= 2 && !listing.entries.iter().any(|it| matches.contains_key(&it.name)) {
                let spec = all[side];
                return Err(error!(
                    "{spec}: none of its tensors has a name from {left} or {right}"
                )
                .help("name the tensors one by one, as FILE:NAME"));
            }
            for entry in listing.entries {
                let name = entry.name.clone();
                if side < 2 {
                    let empty = || NamedSides { name: name.clone(), ..NamedSides::default() };
                    matches.entry(name.clone()).or_insert_with(empty).sides[side] = Some(entry);
                } else if let Some(found) = matches.get_mut(&name) {
                    match side < specs.len() {
                        true => found.reference = Some(entry),
                        false => found.sound.push(entry),
                    }
                }
            }
            for (name, file) in listing.others.into_iter().filter(|_| side < 2) {
                others.entry(name).or_default()[side] = Some(file);
            }
        }
        // A file without an extension may have the name of a tensor.
        let distinct =
            |name: String| if matches.contains_key(&name) { format!("./{name}") } else { name };
        let mut others: IndexMap<_, _> =
            others.into_iter().map(|(name, files)| (distinct(name), files)).collect();
        others.sort_by(|a, _, b, _| natural_order(a, b));
        let mut matches: Vec<NamedSides> = matches.into_values().collect();
        matches.retain(|it| it.sides.iter().all(Option::is_some) || !is_unknown(&it.name));
        matches.sort_by(|a, b| natural_order(&a.name, &b.name));
        advise_on_prefixes(&mut matches, [left, right]);
        let (has_reference, is_single) =
            (reference.is_some(), matches.len() == 1 && others.is_empty());
        let logs = Vec::new();
        Ok(Self { title, criteria, has_reference, is_single, matches, others, left_out, logs })
    }
}

/// How many of each kind of thing the listings of the two sides pass over.
fn left_out(sides: &[Listing]) -> Vec<(&'static str, usize)> {
    let mut counts = BTreeMap::new();
    let paths: BTreeSet<_> = sides.iter().flat_map(|side| &side.left_out).collect();
    paths.into_iter().for_each(|(noun, _)| *counts.entry(*noun).or_default() += 1);
    let most = |noun, count: fn(&Entry) -> usize| {
        let all = sides.iter().map(|side| side.entries.iter().map(count).sum::<usize>());
        all.max().filter(|&count| count > 0).map(|count| (noun, count))
    };
    let members = most("non-tensor member", |entry| entry.members_passed_over);
    let attributes = most("attribute", |entry| entry.attributes_passed_over);
    counts.into_iter().chain(members).chain(attributes).collect()
}

/// A file that holds one unnamed tensor is matched with the one tensor of each of the others.
fn name_lone_tensors(found: &mut [Listing], specs: &[&str], name: &str) -> Result<()> {
    let Some(lone) = found.iter().position(|it| it.entries.first().is_some_and(Entry::is_unnamed))
    else {
        return Ok(());
    };
    for (Listing { entries, .. }, spec) in found.iter_mut().zip(specs) {
        if let [first, _, ..] = &entries[..] {
            let (count, separator) = (entries.len(), files::split(spec).1.map_or(':', |_| '.'));
            return Err(error!("{spec} holds {count} tensors, but {} is one", specs[lone])
                .help(format!("name one, as in {spec}{separator}{}", first.name)));
        }
        entries
            .first_mut()
            .ok_or_else(|| error!("{spec}: the folder holds no tensor files"))?
            .name = name.into();
    }
    Ok(())
}

/// Notes a prefix that keeps names apart, as a checkpoint's `model.` or a wrapper's `module.` does.
fn advise_on_prefixes(matches: &mut [NamedSides], specs: [&str; 2]) {
    let advice = |side: usize| {
        let lone =
            |side: usize| matches.iter().filter(move |found| found.sides[1 - side].is_none());
        let others: HashSet<&str> = lone(1 - side).map(|found| found.name.as_str()).collect();
        let mut prefixes = IndexMap::<&str, usize>::new();
        for NamedSides { name, .. } in lone(side) {
            let ends = name.match_indices(['.', ':', '/']).map(|(at, _)| at);
            for end in ends.filter(|end| others.contains(&name[end + 1..])) {
                *prefixes.entry(&name[..end]).or_default() += 1;
            }
        }
        let (prefix, names) = prefixes.into_iter().rev().max_by_key(|(_, names)| *names)?;
        let (spec, separator) = (specs[side], files::split(specs[side]).1.map_or(':', |_| '.'));
        let advice = format!(
            "Without the prefix `{prefix}`, {} would match: give {spec}{separator}{prefix} \
             for {spec}.",
            count(names, "name")
        );
        Some((names, advice))
    };
    let best = [0, 1].into_iter().filter_map(advice).max();
    if let Some(first) = matches.iter_mut().find(|found| found.sides.iter().any(Option::is_none)) {
        first.advice = best.map(|(_, advice)| advice);
    }
}
