//! Fits paragraphs, tables, messages and things to paste into the width of a terminal.

use std::borrow::Cow;

use super::text::printable;

/// The most columns that a line takes.
pub const WIDTH: usize = 100;

/// The columns that one line of text takes.
fn width(text: &str) -> usize {
    unicode_width::UnicodeWidthStr::width(text)
}

/// The longest start of `text` that `fits`, of at least one character. Paths and names are cut
/// after their punctuation where that wastes little.
fn start_that(fits: impl Fn(&str) -> bool, text: &str) -> &str {
    let mut ends = text.char_indices().map(|(at, c)| at + c.len_utf8());
    let first = ends.next().unwrap_or(0);
    let start = &text[..ends.take_while(|&end| fits(&text[..end])).last().unwrap_or(first)];
    let after = |mark: char| start.rfind(mark).filter(|at| 2 * at > start.len());
    match " /,:.=_-".chars().find_map(after) {
        Some(at) if start.len() < text.len() => &start[..=at],
        _ => start,
    }
}

/// `text` cut into pieces, each of which `fits`.
fn pieces(fits: impl Fn(&str) -> bool, mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(start_that(&fits, text).len());
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// Lines of at most `room` columns. Only a word that is longer than that is broken.
fn lines(text: &str, room: usize) -> Vec<String> {
    let (mut lines, mut column) = (vec![String::new()], 0);
    for word in text.split_whitespace() {
        let length = width(word);
        let line = lines.last_mut().expect("there is a first");
        if column > 0 && column + 1 + length <= room {
            line.extend([" ", word]);
            column += 1 + length;
            continue;
        }
        lines.pop_if(|line| line.is_empty());
        match length <= room {
            true => lines.push(word.into()),
            false => lines.extend(pieces(|piece| width(piece) <= room, word).map(String::from)),
        }
        column = lines.last().map_or(0, |line| width(line));
    }
    lines
}

/// A paragraph with each line indented, and a final newline.
pub fn paragraph(text: &str, indent: usize) -> String {
    let (text, margin) = (printable(&text.replace(['\t', '\r'], " ")), " ".repeat(indent));
    lines(&text, WIDTH - indent).iter().flat_map(|line| [&margin, line, "\n"]).collect()
}

/// Text whose lines are laid out already. One that is too long runs on, a little further in.
pub fn hanging(text: &str) -> String {
    let fitted = |line: &str| {
        if width(line) <= WIDTH {
            return format!("{line}\n");
        }
        let indent = (line.len() - line.trim_start_matches(' ').len()).min(WIDTH / 4);
        paragraph(line, indent + 4).split_off(4)
    };
    printable(text).lines().map(fitted).collect()
}

/// Rows in aligned columns, each line indented. The first column names the rows.
///
/// Sentences wrap. If that is not enough, a long name gets a line to itself, and then the columns
/// are dealt out to several tables, so that names and figures stay whole.
pub fn columns(mut rows: Vec<Vec<String>>, indent: usize) -> String {
    const GAP: usize = 2;
    /// Sentences read badly in less, and a longer word may be broken.
    const NARROW: usize = 32;
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let (mut widths, mut least) = (vec![0; count], vec![0; count]);
    for row in &mut rows {
        row.resize(count, String::new());
        for (at, cell) in row.iter_mut().enumerate() {
            if cell.contains(char::is_control) {
                *cell = printable(&cell.replace('\n', " "));
            }
            let whole = width(cell).min(WIDTH);
            let words = cell.split_whitespace().map(width).filter(|_| whole > NARROW);
            least[at] = words.fold(least[at].max(whole.min(NARROW)), usize::max).min(2 * NARROW);
            widths[at] = widths[at].max(whole);
        }
    }
    let Some(others) = least.get(1..) else { return String::new() };
    let room = (WIDTH - indent).saturating_sub(GAP * others.len());
    let for_names = room.saturating_sub(others.iter().sum());
    if count > 2 && for_names < widths[0].clamp(1, NARROW / 2) {
        let part = |range: std::ops::Range<usize>| {
            columns(
                rows.iter().map(|row| [&row[..1], &row[range.clone()]].concat()).collect(),
                indent,
            )
        };
        return part(1..count.div_ceil(2)) + "\n" + &part(count.div_ceil(2)..count);
    }
    let names = rows.iter().map(|row| width(&row[0])).filter(|&name| name <= for_names);
    widths[0] = names.max().unwrap_or(0);
    for _ in room..widths.iter().sum() {
        let widest = (1..count).filter(|&at| widths[at] > least[at]).max_by_key(|&at| widths[at]);
        widest.into_iter().for_each(|at| widths[at] -= 1);
    }

    let mut out = String::new();
    for row in &mut rows {
        if width(&row[0]) > widths[0] {
            out += &paragraph(&std::mem::take(&mut row[0]), indent);
        }
        let cells = row.iter().zip(&widths).map(|(cell, &room)| match width(cell) <= room {
            true => vec![Cow::from(cell)],
            false => lines(cell, room).into_iter().map(Cow::from).collect(),
        });
        let cells: Vec<_> = cells.collect();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let mut padding = indent;
            for (cell, room) in cells.iter().zip(&widths) {
                if let Some(text) = cell.get(line).filter(|text| !text.is_empty()) {
                    out.extend(std::iter::repeat_n(' ', padding));
                    out += text;
                    padding = (room + GAP).saturating_sub(width(text));
                } else {
                    padding += room + GAP;
                }
            }
            out.push('\n');
        }
    }
    out
}

/// A shell command after `label`, broken with backslashes so that it can still be pasted.
pub fn command(label: &str, command: &str) -> String {
    const INDENT: &str = "    ";
    const ROOM: usize = WIDTH - INDENT.len() - " \\".len();
    let command = printable(command);
    let fits = width(label) + width(&command) <= WIDTH;
    let Some(words) = shlex::split(&command).filter(|_| !fits) else {
        return hanging(&format!("{label}{command}"));
    };
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let (mut out, mut column) = (label.trim_end().to_string(), width(label.trim_end()));
    for word in &words {
        let mut parts: Vec<_> = pieces(|it| width(&quoted(it)) <= ROOM, word).map(quoted).collect();
        parts.extend(word.is_empty().then(|| quoted(word)));
        if column + 1 + width(&parts[0]) + " \\".len() > WIDTH {
            out.extend([" \\\n", INDENT]);
            column = INDENT.len();
        } else {
            out.push(' ');
            column += 1;
        }
        // Within a word, the shell would take any indentation for the start of another.
        out += &parts.join("\\\n");
        column = width(&parts[parts.len() - 1]) + if parts.len() > 1 { 0 } else { column };
    }
    out + "\n"
}

/// A TOML table under its header, which reads back the same however long its values are.
pub fn toml_table(header: &str, keys: &toml::Table, indent: usize) -> String {
    let (path, margin) = (header.trim_matches(['[', ']']), " ".repeat(indent));
    let (mut out, mut nested) = (format!("{margin}{header}\n"), String::new());
    for (key, value) in keys {
        let line = format!("{margin}{key} = {value}");
        match value {
            _ if width(&line) <= WIDTH => out += &(line + "\n"),
            toml::Value::Array(items) if items.iter().all(toml::Value::is_table) => {
                let tables = items.iter().filter_map(toml::Value::as_table);
                nested
                    .extend(tables.map(|it| toml_table(&format!("[[{path}.{key}]]"), it, indent)));
            }
            toml::Value::String(text) if !text.contains(['"', '\\']) => {
                // A backslash drops the spaces after it, so one that matters goes before it.
                let lines = lines(&printable(text), WIDTH - indent - 4);
                let mut rest = text.as_str();
                out += &format!("{margin}{key} = \"\"\"\\\n");
                for line in lines {
                    rest = rest.trim_start().get(line.len()..).unwrap_or_default();
                    let space = if rest.starts_with(' ') { " " } else { "" };
                    out += &format!("{margin}  {line}{space}\\\n");
                }
                out += &format!("{margin}  \"\"\"\n");
            }
            _ => out += &hanging(&line),
        }
    }
    out + &nested
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Of the characters that these tests use, only the ideograph is wide.
    #[track_caller]
    fn assert_fits(text: &str) {
        let columns = |line: &str| line.chars().count() + line.matches('層').count();
        assert!(text.lines().all(|line| columns(line) <= 100), "{text}");
    }

    fn marks(text: &str) -> Vec<char> {
        let mut marks: Vec<char> = text.chars().filter(|c| *c != ' ' && *c != '\n').collect();
        marks.sort_unstable();
        marks
    }

    #[test]
    fn any_text_fits_and_none_of_it_is_lost() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for round in 0..200 {
            let alphabet: Vec<char> =
                ["ab  ", "abcdefghijk./ ", "a層é "][round % 3].chars().collect();
            let count = 1 + round % 13;
            let mut cell = |_| -> String {
                let longest = [4, 30, 150][random.random_range(0..3)];
                let length = random.random_range(0..longest);
                (0..length).map(|_| alphabet[random.random_range(0..alphabet.len())]).collect()
            };
            let mut rows: Vec<Vec<String>> =
                (0..2).map(|_| (0..count).map(&mut cell).collect()).collect();
            let text = rows.concat().concat();
            for fitted in [paragraph(&text, 6), hanging(&text)] {
                assert_fits(&fitted);
                assert_eq!(marks(&fitted), marks(&text));
            }
            assert_fits(&columns(rows.clone(), 4));
            // The names are repeated where a table is split.
            rows.iter_mut().for_each(|row| row[0].clear());
            assert_eq!(marks(&columns(rows.clone(), 4)), marks(&rows.concat().concat()));
        }
    }

    #[test]
    fn a_long_name_gets_a_line_to_itself() {
        let name = "model.".repeat(15);
        let rows = [["tensor", "shape", "differing"], [&name, "[4096,4096]", "16,777,216"]];
        assert_eq!(
            columns(rows.map(|row| row.map(String::from).to_vec()).to_vec(), 2),
            format!(
                "  tensor  shape        differing\n  {name}\n          [4096,4096]  16,777,216\n"
            )
        );
    }

    #[test]
    fn long_commands_and_recipes_read_back_the_same() {
        for length in 0..70 {
            let words = ["run", &"it's/".repeat(length), "", &"k=1,$x ".repeat(length), "-v"];
            let broken = command("  Rerun: ", &shlex::try_join(words).unwrap());
            assert_fits(&broken);
            // A shell joins the lines first, which this library does not.
            assert_eq!(shlex::split(&broken.replace("\\\n", "")).unwrap()[1..], words);

            let (spaced, solid) = ("(1, 2) ".repeat(length) + "x", "(1+2)".repeat(length));
            let keys: toml::Table = format!(
                "regions = [{{ order = '{spaced}' }}, {{ fma = true }}]\norder = '{solid}'"
            )
            .parse()
            .unwrap();
            let text = toml_table("[variants.x]", &keys, 4);
            assert_fits(&text);
            assert_eq!(text.parse::<toml::Table>().unwrap()["variants"]["x"], keys.into());
        }
    }
}
