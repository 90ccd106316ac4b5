//! Picks cases by name.

/// Patterns for cases' names. With none, every case is picked.
pub struct Filter {
    /// Each pattern, and whether it is some case's whole name.
    patterns: Vec<(String, bool)>,
}

impl Filter {
    /// A pattern that is one of `names` picks that case alone. Any other may be found anywhere in a
    /// name, with `*` for any text; one that ends in `key=value` needs the whole value.
    pub fn new(patterns: &[String], names: impl Iterator<Item = String> + Clone) -> Self {
        let is_name = |pattern: &String| names.clone().any(|name| name == *pattern);
        Self { patterns: patterns.iter().map(|text| (text.clone(), is_name(text))).collect() }
    }

    /// Whether it has no pattern.
    pub fn picks_all(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether any pattern picks this name.
    pub fn picks(&self, name: &str) -> bool {
        let picks = |(pattern, whole): &(String, bool)| match whole {
            true => pattern == name,
            false => occurs(pattern, name),
        };
        self.picks_all() || self.patterns.iter().any(picks)
    }
}

fn occurs(pattern: &str, name: &str) -> bool {
    let (leading, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let rest = leading.split('*').try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1));
    let ends_in_value = last.contains('=') && last.ends_with(char::is_alphanumeric);
    rest.is_some_and(|rest| {
        let mut ends = rest.match_indices(last).map(|(at, _)| &rest[at + last.len()..]);
        ends.any(|after| !ends_in_value || after.is_empty() || after.starts_with([',', ']']))
    })
}
