//! `reveal` and `invariance`.

use serde_json::{Value, json};

use crate::support::{Sandbox, variant};

/// The one variant of a report.
fn only(arguments: &str) -> Value {
    Sandbox::new().run(&format!("{arguments} --format json")).json()["cases"][0]["variants"][0]
        .take()
}

/// The names of the settings of one factor that change the bits.
fn changing<'a>(variant: &'a Value, factor: &str) -> Vec<&'a str> {
    let checks = variant["invariance"].as_array().unwrap();
    let settings = checks.iter().find(|check| check["factor"] == factor).unwrap()["settings"]
        .as_array()
        .unwrap();
    assert!(!settings.is_empty(), "{factor} was not checked");
    let changed = settings.iter().filter(|setting| setting["differing"] != 0);
    changed.map(|setting| setting["name"].as_str().unwrap()).collect()
}

#[test]
fn each_operation_gives_back_the_recipe_that_it_was_run_with() {
    let order = "blocks(24, inner=lanes(3), combine=reversed)";
    for (op, shape) in [("matmul", "20,90,7"), ("dot", "90"), ("sum", "90"), ("sum", "5,90,6")] {
        let fma = if op == "sum" { "" } else { "--set fma=true" };
        let cause =
            only(&format!("reveal {op} --backend cpu --shape {shape} --set 'order={order}' {fma}"))
                ["cause"]
                .take();
        let recipe = if op == "sum" {
            json!({ "order": order })
        } else {
            json!({ "order": order, "fma": true })
        };
        assert_eq!((&cause["recipe"], &cause["matched"]), (&recipe, &json!(1.0)), "{op} {shape}");
    }
}

#[test]
fn the_printed_recipe_pastes_into_a_scenario() {
    let sandbox = Sandbox::new();
    let printed = sandbox.run("reveal matmul --backend ndarray --shape 9,270,10").stdout;
    assert!(printed.contains("├─ t0 + t1 + t2 + ... + t255  (256 terms)"), "{printed}");
    let pasted = printed[printed.find("[variants.").unwrap()..].split("\n\n").next().unwrap();
    let report = sandbox.scenario(&format!(
        "op = 'matmul'\ndtype = 'f32'\ninputs.a = {{ shape = [9, 270], random = 'normal' }}\n\
         inputs.b = {{ shape = [270, 10], random = 'uniform' }}\n\
         [variants.real]\nbackend = 'ndarray'\n{pasted}"
    ));
    assert_eq!(variant(&report, "like-ndarray")["digest"], variant(&report, "real")["digest"]);
}

#[test]
fn a_question_that_cannot_be_asked_is_refused() {
    let sandbox = Sandbox::new();
    for (arguments, words) in [
        ("sort --backend cpu --shape 8", "matmul, sum or dot"),
        ("matmul --backend cpu --shape 8,8", "M,K,N"),
        ("matmul --backend cpu --shape 8,0,8", "length of 0"),
        ("matmul --backend cpu --shape 9999999,9999999,9999999", "memory"),
        ("matmul --backend ndarray --shape 8,8,8 --dtype f16", "f16"),
        ("matmul --backend cpu --shape 8,8,8 --set oder=fold", "did you mean `order`"),
    ] {
        sandbox.run(&format!("reveal {arguments}")).assert_refused(&[words]);
    }
}

#[test]
fn a_recipe_is_invariant_and_a_layout_that_takes_another_kernel_is_a_finding() {
    let sandbox = Sandbox::new();
    let steady = sandbox.run("invariance matmul --backend cpu --shape 6,40,5 --set order=pairwise");
    assert!(
        steady.status == 0 && steady.stdout.contains("the same bits at 1, 2, 3, 4."),
        "{steady:?}"
    );
    // ndarray sums a contiguous row in eight lanes, and strided rows one term at a time.
    let finished = sandbox.run("invariance sum --backend ndarray --shape 20,300 --format json");
    assert_eq!(finished.status, 1);
    assert_eq!(changing(variant(&finished.json(), "ndarray"), "layout"), ["x column-major"]);
}

#[test]
fn only_an_axis_of_independent_results_is_taken_for_a_batch() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.toml",
        "op = 'sort'\naxis = 0\ninputs.x = { values = [[3, 1], [2, 4]] }\n[variants.v]",
    );
    let finished = sandbox.run("invariance s.toml");
    assert!(
        finished.status == 0 && finished.stdout.contains("batch size: not checked"),
        "{finished:?}"
    );
}

#[test]
#[ignore = "needs Python"]
fn numpy_and_pytorch_are_reproduced_on_ragged_shapes() {
    for backend in ["numpy", "torch"] {
        for problem in ["matmul --shape 203,517,131", "sum --shape 1003"] {
            let found = only(&format!("reveal {problem} --backend {backend}"));
            assert_eq!(found["cause"]["matched"], 1.0, "{backend} {problem}: {:#}", found["cause"]);
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn a_large_product_takes_few_calls() {
    let found = only("reveal matmul --backend numpy --shape 1024,1024,1024");
    assert_eq!(found["cause"]["matched"], 1.0);
    assert!(found["reveal"]["calls"].as_u64().unwrap() <= 100, "{}", found["reveal"]["calls"]);
}

#[test]
#[ignore = "needs Python"]
fn numpy_gives_a_lone_row_other_bits() {
    let found = only("invariance matmul --backend numpy --shape 64,512,64");
    assert!(changing(&found, "batch size").contains(&"1"));
}

#[test]
fn a_lone_output_takes_few_calls() {
    let found = only("reveal dot --backend ndarray --shape 300");
    assert_eq!(found["cause"]["matched"], 1.0);
    assert!(found["reveal"]["calls"].as_u64().unwrap() <= 250, "{}", found["reveal"]["calls"]);
}
