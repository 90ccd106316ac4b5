//! One libFuzzer target for every parser. `FPAUDIT_PARSER` picks which; see `run`.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use fpaudit::files::{self, DecimalMark, ReadOptions};
use fpaudit::inspect::{Anatomy, Census};
use fpaudit::number::parse;
use fpaudit::recipe::Order;
use fpaudit::scenario::{CaseSpec, Scenario, Sweep};
use fpaudit::{Format, Status, Verdict, audit};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("FPAUDIT_PARSER").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match (PARSER.as_str(), str::from_utf8(bytes)) {
        ("order", Ok(text)) => order(text),
        ("number", Ok(text)) => number(text),
        ("toml", Ok(text)) => scenario(text),
        ("expression", Ok(text)) => expression(text),
        ("order" | "number" | "toml" | "expression", Err(_)) => {}
        (extension, _) => file(extension, bytes),
    }
});

/// Does what `inspect` does, under options that vary with the input.
fn file(extension: &str, bytes: &[u8]) {
    let (name, choice) = (format!("input.{extension}"), bytes.len());
    std::fs::write(&name, bytes).unwrap();
    let options = ReadOptions {
        stored_as: (choice % 7 == 1).then_some(Format::Bf16.into()),
        shape: (choice % 7 == 2).then_some(vec![2, 2]),
        decimal: (choice % 7 == 3).then_some(DecimalMark::Comma),
        skip_rows: (choice % 11 == 1).then_some(1),
        skip_columns: (choice % 11 == 2).then_some(1),
        skip_empty_columns: choice % 11 == 3,
        shown_only: choice % 2 == 1,
        ..ReadOptions::default()
    };
    let entries = files::read_all(&name, &options).unwrap_or_default();
    for tensor in entries.iter().take(50).filter_map(|entry| entry.load().ok()) {
        if tensor.sparse().map_or(tensor.len(), |entries| entries.rows()) < 10_000 {
            assert_eq!(Census::of(&tensor).count, tensor.len());
        }
    }
}

/// An order reads back from its own text, and takes each term once: small integers sum exactly.
fn order(text: &str) {
    let Ok(order) = text.parse::<Order>() else { return };
    assert_eq!(order.to_string().parse().as_ref(), Ok(&order));
    let terms = text.len() * 7 % 150;
    let input = format!("{{ shape = [{terms}], random = 'integers', low = 1, high = 99 }}");
    let scenario = format!("op = 'sum'\ninputs.x = {input}\nvariants.v.order = '{order}'");
    let case = last_case(&scenario);
    if let Some((report, _)) = case.and_then(|case| audit::audit(&case, &Default::default()).ok()) {
        let variant = &report.variants[0];
        if variant.status == Status::Ran && terms > 0 {
            assert_eq!(variant.diagnosis.verdict, Some(Verdict::Exact), "{scenario}");
        }
    }
}

/// An expression's exact result is judged `exact`, whatever the expression.
fn expression(text: &str) {
    let Ok(kind) = fpaudit::op::OperationKind::named(text) else { return };
    let x = fpaudit::Tensor::from_values(&[2, 2], Format::F32, &[0.5, -1.25, 3.0, 0.0]);
    let inputs = vec![x; kind.inputs.len()];
    // Long numbers ask for long work, which is no fault.
    if text.as_bytes().windows(3).any(|run| run.iter().all(u8::is_ascii_digit)) {
        return;
    }
    if let Some([exact]) = fpaudit::exact(text, "", &inputs).ok().as_deref() {
        let verdict = fpaudit::judge(text, "", &inputs, exact).unwrap().diagnosis.verdict;
        assert!(matches!(verdict, None | Some(Verdict::Exact | Verdict::Undecided)), "{text}");
    }
}

/// The standard library rounds a decimal to f32 once, too.
fn number(text: &str) {
    if let Some(expected) = text.parse::<f32>().ok().filter(|x| !x.is_nan()) {
        let bits = parse::literal(text, Format::F32).map(f64::to_bits);
        assert_eq!(bits, Ok(f64::from(expected).to_bits()));
    }
    for format in Format::every() {
        assert!(parse::literal(text, format).ok().is_none_or(|value| format.holds(value)));
    }
    drop(Anatomy::of(text, None));
}

/// Audits a sweep's last case, if it is small and stays inside this process.
fn scenario(text: &str) {
    if ["file", "command", "library", "python", "\\u", "\\U", "\\x"]
        .iter()
        .any(|word| text.contains(word))
    {
        return;
    }
    let Some(case) = last_case(text) else { return };
    let is_quick = case.variants.iter().all(|variant| {
        ["cpu", "ndarray", "sprs"].contains(&variant.backend_name)
            && variant.options.repeat.is_none_or(|times| times.get() < 4)
    });
    if is_quick && case.time < 4 && case.memory().is_ok_and(|bytes| bytes < 10e3) {
        drop(audit::audit(&case, &Default::default()));
    }
}

fn last_case(text: &str) -> Option<CaseSpec> {
    let sweep = Scenario::parse("s", "s", Path::new(""), text).and_then(|it| Sweep::new(it, &[]));
    sweep.and_then(|sweep| sweep.case(sweep.count() - 1)).ok()
}
