//! Fits paragraphs, tables, messages and things to paste into the width of the screen.

use comfy_table::{
    ColumnConstraint, ContentArrangement, ContentLineStyle, Table, TableStyle, Width,
};
use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};
use unicode_width::UnicodeWidthStr;

use super::screen::{Terminal, coloured_verdicts};
use super::text::printable;

/// Whether a line needs no wrapping.
pub fn fits(line: &str) -> bool {
    line.width() <= Terminal::current().width
}

/// The words of a line. A path or a list that no line could hold counts as its parts.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    const USUAL_INDENT: usize = 6;
    Box::new(line.split_inclusive(' ').flat_map(|word| {
        let is_long = word.width() + USUAL_INDENT > Terminal::current().width;
        word.split_inclusive(move |mark| is_long && "/:,".contains(mark)).map(Word::from)
    }))
}

/// Wrapping that adds no hyphen, and breaks at none: flags and figures have them.
fn within(width: usize) -> Options<'static> {
    Options::new(width)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation)
}

/// Text in lines, the first indented by `first` and the others by `rest`.
fn filled(text: &str, first: usize, rest: usize) -> String {
    let lines = textwrap::wrap(text, within(Terminal::current().width - rest));
    let indents = std::iter::once(first).chain(std::iter::repeat(rest));
    lines.iter().zip(indents).map(|(line, indent)| format!("{:indent$}{line}\n", "")).collect()
}

/// A paragraph with each line indented, and a final newline.
pub fn paragraph(text: &str, indent: usize) -> String {
    filled(&printable(&text.split_whitespace().collect::<Vec<_>>().join(" ")), indent, indent)
}

/// Text whose lines are laid out already. One that is too long runs on, a little further in.
pub fn hanging(text: &str) -> String {
    let fitted = |line: &str| {
        if fits(line) {
            return format!("{line}\n");
        }
        let words = line.trim_start_matches(' ');
        let indent = (line.len() - words.len()).min(Terminal::current().width / 4);
        filled(words, indent, indent + 4)
    };
    printable(text).lines().map(fitted).collect()
}

/// The space between two columns.
const GAP: &str = "  ";

/// Rows in aligned columns, each line indented. The first column names the rows.
///
/// Sentences wrap. If that is not enough, a long name gets a line to itself, and then the columns
/// are dealt out to several tables, so that names and figures stay whole.
pub fn columns(mut rows: Vec<Vec<String>>, indent: usize) -> String {
    // Sentences read badly in less than a third of a line, and a word of over twice that is broken.
    let narrow = (Terminal::current().width / 3).clamp(20, 32);
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let room = Terminal::current().width - indent;
    let mut least = vec![1; count];
    for row in &mut rows {
        row.resize(count, String::new());
        for (cell, least) in row.iter_mut().zip(&mut least) {
            if cell.contains(char::is_control) {
                *cell = printable(&cell.replace('\n', " "));
            }
            let whole = cell.width();
            let words = cell.split(' ').map(str::width).take_while(|_| whole > narrow);
            let needed = words.fold(whole.min(narrow), usize::max);
            *least = needed.min(2 * narrow).min(room - GAP.len() - 1).max(*least);
        }
    }
    let Some(others) = least.get(1..) else { return String::new() };
    let for_names = room.saturating_sub(others.iter().map(|least| GAP.len() + least).sum());
    if count > 2 && for_names < least[0].min(narrow / 2) {
        let part = |range: std::ops::Range<usize>| {
            let rows = rows.iter().map(|row| [&row[..1], &row[range.clone()]].concat());
            columns(rows.collect(), indent)
        };
        return part(1..count.div_ceil(2)) + "\n" + &part(count.div_ceil(2)..count);
    }
    let names = rows.iter().map(|row| row[0].width()).filter(|&name| name <= for_names);
    least[0] = names.fold(1, usize::max);
    draw(rows, &least, indent)
}

/// A table whose columns are at least these widths. A name that is wider goes above its row.
fn draw(rows: Vec<Vec<String>>, least: &[usize], indent: usize) -> String {
    // No cell has control characters left, so these can mark places in the drawn lines.
    const BORDER: char = '\u{1f}';
    const LONG_NAME: &str = "\u{1e}";
    let verdicts = rows[0].iter().position(|title| title == "verdict" || title == "verdicts");
    let room = Terminal::current().width - indent - (GAP.len() - 1) * (least.len() - 1);
    let mut table = Table::new();
    table
        .load_style(TableStyle::new().content_lines(ContentLineStyle::none().junction(BORDER)))
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(room.try_into().unwrap_or(u16::MAX));
    let mut long_names = Vec::new();
    for mut row in rows {
        if row[0].width() > least[0] {
            long_names.push(paragraph(&std::mem::take(&mut row[0]), indent));
            table.add_row([LONG_NAME]);
        }
        table.add_row(row);
    }
    for (column, &least) in table.column_iter_mut().zip(least) {
        let least = ColumnConstraint::LowerBoundary(Width::Fixed(least as u16));
        column.set_padding((0, 0)).set_constraint(least);
    }
    let mut long_names = long_names.into_iter();
    let line = |line: String| {
        if line.starts_with(LONG_NAME) {
            return long_names.next().expect("each mark has a name");
        }
        let cells = line.split(BORDER).enumerate().map(|(column, cell)| {
            if Some(column) == verdicts { coloured_verdicts(cell) } else { cell.into() }
        });
        let line = " ".repeat(indent) + &cells.collect::<Vec<_>>().join(GAP);
        format!("{}\n", line.trim_end())
    };
    table.lines().map(line).collect()
}

/// A shell command after `label`, broken with backslashes so that it can still be pasted.
pub fn command(label: &str, command: &str) -> String {
    const INDENT: &str = "    ";
    /// A word as the shell reads it, in parts that each fit a line.
    fn quoted(word: &str) -> Vec<String> {
        let whole = shlex::try_quote(word).unwrap_or_default();
        if fits(&format!("{INDENT}{whole} \\")) {
            return vec![whole.into()];
        }
        let (start, end) = word.split_at(word.floor_char_boundary(word.len() / 2));
        [quoted(start), quoted(end)].concat()
    }
    let command = printable(command);
    let line = format!("{label}{command}");
    let Some(words) = shlex::split(&command).filter(|_| !fits(&line)) else {
        return hanging(&line);
    };
    let mut out = label.trim_end().to_string();
    for parts in words.iter().map(|word| quoted(word)) {
        let line = out.rsplit('\n').next().unwrap_or_default();
        match fits(&format!("{line} {} \\", parts[0])) {
            true => out.push(' '),
            false => out.extend([" \\\n", INDENT]),
        }
        // Within a word, the shell would take any indentation for the start of another.
        out += &parts.join("\\\n");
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
            _ if fits(&line) => out += &(line + "\n"),
            toml::Value::Array(items) if items.iter().all(toml::Value::is_table) => {
                let tables = items.iter().filter_map(toml::Value::as_table);
                nested
                    .extend(tables.map(|it| toml_table(&format!("[[{path}.{key}]]"), it, indent)));
            }
            toml::Value::String(text) if !text.contains(['"', '\\']) => {
                // A backslash drops the spaces after it, so one that matters goes before it.
                let room = within(Terminal::current().width - indent - 4);
                out += &format!("{margin}{key} = \"\"\"\\\n");
                for line in textwrap::wrap(&printable(text), room.preserve_trailing_space(true)) {
                    out += &format!("{margin}  {line}\\\n");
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
        assert!(text.lines().all(|line| columns(line) <= Terminal::current().width), "{text}");
    }

    fn marks(text: &str) -> Vec<char> {
        let mut marks: Vec<char> = text.chars().filter(|c| *c != ' ' && *c != '\n').collect();
        marks.sort_unstable();
        marks
    }

    #[test]
    fn any_text_fits_any_screen_and_none_of_it_is_lost() {
        for width in [40, 80, 100, 211] {
            Terminal { width, colour: false }.show(check_random_text);
        }
    }

    fn check_random_text() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for round in 0..80 {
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
