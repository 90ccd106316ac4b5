//! The report as Markdown, short enough for a comment on a pull request.

use crate::measure::words::counted;

use super::outline::{TableRows, rows};
use super::text::printable;
use super::{Case, Report, SweepSummary};

/// GitHub takes 65,536 characters in a comment. This leaves room for the environment.
const ROOM: usize = 56_000;

/// With more cases than this, those that pass get only a line each.
const IN_FULL: usize = 3;

pub fn render(report: &Report, verbose: bool) -> String {
    let cases = report.notable(verbose);
    let in_full = |case: &&Case| verbose || !case.passed || report.cases.len() <= IN_FULL;
    let (detailed, brief): (Vec<&Case>, Vec<&Case>) = cases.into_iter().partition(in_full);
    let line = |(position, case): (usize, &&Case)| {
        let header = if position == 0 { "| passing case | answer |\n|---|---|\n" } else { "" };
        format!("{header}| {} | {} |\n", name(&case.name), escaped(&case.summary))
    };
    let swept = report.swept();
    let watched = report.watch_tables(verbose);
    let sections = (watched.iter().map(|it| format!("### {}\n\n{}", it.caption, table(&it.rows))))
        .chain(swept.values().map(|(found, cases)| sweep(found, cases)))
        .chain(detailed.iter().map(|found| case(found)))
        .chain(brief.iter().enumerate().map(line));

    let mut out =
        format!("## fpaudit: {}\n\n{}", escaped(&report.summary()), bullets(&report.remarks()));
    let mut left = watched.len() + swept.len() + detailed.len() + brief.len();
    for section in sections {
        if !verbose && out.len() + section.len() > ROOM {
            let left = counted(left as u64, "more item");
            out += &format!("\n{left} left out to fit a comment; `--verbose` writes them all.\n");
            break;
        }
        out += &section;
        left -= 1;
    }
    let facts = report.environment.iter().map(|(name, value)| vec![name.clone(), value.clone()]);
    let facts = table(&rows(&["name", "value"], facts));
    format!("{}\n\n<details><summary>Environment</summary>\n\n{facts}</details>\n", out.trim_end())
}

fn sweep(sweep: &SweepSummary, cases: &[&Case]) -> String {
    let mut out = format!("### {}\n\n{}\n\n", name(&sweep.scenario), escaped(&sweep.summary()));
    out += &table(&SweepSummary::tally(cases));
    out += &table(&sweep.losses(cases));
    for axis in sweep.axes.iter().filter(|axis| !axis.curves.is_empty()) {
        out += &format!("{}:\n\n{}", escaped(&axis.caption()), table(&axis.rows()));
    }
    out
}

fn case(case: &Case) -> String {
    let outcome = if case.passed { "" } else { " failed" };
    let mut out = format!("### {}{outcome}\n\n", name(&case.name));
    out += &format!("**{}**\n\n", escaped(&case.summary));
    out.extend(case.title.iter().map(|title| escaped(title) + "\n\n"));
    if !case.is_bare() {
        let header = ["variant", "backend", "verdict", "cause", "rms error", "largest", "digits"];
        let body = case.variants.iter().map(|variant| {
            let words =
                [variant.name.clone(), variant.source(), variant.outcome(), variant.explanation()];
            words.into_iter().chain(variant.figures()).collect()
        });
        out += &table(&rows(&header, body));
    }
    if let Some(revealed) = case.revealed() {
        out += &table(&revealed.facts);
        for (caption, drawing) in &revealed.orders {
            out += &format!("{}\n\n{}\n", escaped(caption), block(drawing));
        }
    }
    out += &table(&case.value_rows());
    out += &table(&case.spread_rows());
    out += &table(&case.flip_rows());
    out += &table(&case.pair_rows(true));
    out += &bullets(&case.sentences(false));
    let recipes = case
        .ran()
        .filter_map(|v| Some(format!("# {} is reproduced by {}", v.name, v.recipe_text()?)));
    let lines = recipes.map(|line| line.replace('\n', " ")).chain(case.rerun.clone());
    let code: String = lines.map(|line| block(&line)).collect();
    if !code.is_empty() {
        out += &format!("To reproduce:\n\n{code}\n");
    }
    out
}

/// An indented block has no fence that a name could close.
fn block(text: &str) -> String {
    format!("    {}\n", printable(text).replace('\n', "\n    "))
}

fn table(rows: &TableRows) -> String {
    let [header, body @ ..] = &rows[..] else { return String::new() };
    let line = |row: &Vec<String>| {
        format!("| {} |\n", row.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
    };
    let body: String = body.iter().map(line).collect();
    if body.is_empty() {
        body
    } else {
        format!("{}|{}\n{body}\n", line(header), "---|".repeat(header.len()))
    }
}

fn bullets(sentences: &[String]) -> String {
    let items: String =
        sentences.iter().map(|sentence| format!("- {}\n", escaped(sentence))).collect();
    if items.is_empty() { items } else { items + "\n" }
}

/// A case's name, in a code span where one can hold it, so that it can be copied as it is.
fn name(name: &str) -> String {
    let is_plain =
        !name.is_empty() && !name.contains(|c: char| c.is_control() || "`|<".contains(c));
    if is_plain { format!("`{name}`") } else { escaped(name) }
}

/// Text on one line, with nothing in it that is markup, a link or a mention.
fn escaped(text: &str) -> String {
    let text = printable(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut out = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let starts_block = match c {
            '-' | '+' | '=' => {
                at == 0 && !after.is_empty() && !after.starts_with(char::is_alphanumeric)
            }
            '.' | ')' => after.starts_with(' ') && before.bytes().all(|byte| byte.is_ascii_digit()),
            _ => false,
        };
        let within_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        match c {
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '&' => out += "&amp;",
            // A word joiner is unseen, and stops a mention or a link from forming.
            '@' => out += "@&#8288;",
            ':' if after.starts_with("//") => out += ":&#8288;",
            '.' if before.ends_with("www") => out += "&#8288;.",
            '_' if within_word => out.push(c),
            _ if starts_block || "\\`*_[]|~#$".contains(c) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}
