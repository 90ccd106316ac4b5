//! Makes up the files that an example reads, such that it ought to pass.

use std::collections::BTreeMap;

use fpaudit::files;
use fpaudit::number::Format;
use fpaudit::tensor::Tensor;

use crate::support::Sandbox;

const SCENARIO: &str = r#"
op = "sum"
dtype = "f32"
inputs.x = { shape = [4, 8], random = "normal" }
variants.plain = {}
"#;

/// The tensors for each file, by their names there.
#[derive(Default)]
struct Files(BTreeMap<String, BTreeMap<String, Tensor>>);

/// Eighths, which every format and every printout holds.
fn tensor(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|at: usize| (1 + at * 5 % 11) as f64 / 8.0);
    Tensor::from_values(shape, Format::F32, &values.collect::<Vec<_>>())
}

fn input_shape(op: &str, position: usize) -> &'static [usize] {
    match (op, position) {
        ("conv2d", 0) | ("attention", 0..3) => &[1, 2, 8, 8],
        ("conv2d", 1) => &[8, 2, 3, 3],
        ("conv2d" | "layer_norm" | "rms_norm", 1..) | ("dot", _) => &[8],
        _ => &[8, 8],
    }
}

fn is_tensor(word: &str) -> bool {
    let file = word.split(':').next().unwrap();
    [".npy", ".npz", ".pt", ".safetensors", ".bin"].iter().any(|end| file.ends_with(end))
}

impl Files {
    /// Adds a tensor at `FILE` or `FILE:NAME`. The readers go by a file's first bytes, so a `.pt`
    /// may hold another format.
    fn save(&mut self, sandbox: &Sandbox, address: &str, tensor: Tensor) {
        let (file, name) = address.split_once(':').unwrap_or((address, ""));
        let made = sandbox.path(if name.is_empty() { "made.npy" } else { "made.safetensors" });
        if file.ends_with(".bin") {
            sandbox.write(file, [0; 40]);
        } else if name.is_empty() {
            files::write(&made, &tensor).unwrap();
            sandbox.write(file, std::fs::read(made).unwrap());
        } else {
            let tensors = self.0.entry(file.into()).or_default();
            tensors.insert(name.into(), tensor);
            files::write_all(&made, &Vec::from_iter(tensors.clone())).unwrap();
            sandbox.write(file, std::fs::read(made).unwrap());
        }
    }
}

/// A folder with whatever the command in `script` reads.
pub fn made_for(script: &str) -> Sandbox {
    let (sandbox, mut files) = (Sandbox::new(), Files::default());
    let rows = tensor(&[8, 8]).to_f64().chunks(8).map(|row| format!("{row:?}")).collect::<Vec<_>>();
    sandbox.write("printout.txt", format!("tensor([{}])", rows.join(",\n")));
    sandbox.write("docs/examples/kernel.toml", include_str!("../../../docs/examples/kernel.toml"));
    sandbox.write("docs/examples/kernel.py", include_str!("../../../docs/examples/kernel.py"));

    // The shell is asked for the words, since it expands variables and braces.
    sandbox.shell(&format!("fpaudit() {{ printf '%s\\n' \"$@\" > words; }}\n{script}"));
    let words = std::fs::read_to_string(sandbox.path("words")).unwrap();
    let words: Vec<&str> = words.lines().collect();
    let (command, op) = (words[0], words.get(1).copied().unwrap_or_default());
    let (mut position, mut results, mut others) = (0, Vec::new(), Vec::new());
    for &[before, word] in words.array_windows() {
        match (before, word) {
            ("-r" | "--result", _) => results.push(word),
            ("--expect" | "--accumulate" | "--round-inputs" | "--trace" | "--export", _)
            | (_, "--expect" | "--accumulate" | "--round-inputs" | "--trace" | "--export")
            | ("-o" | "--out" | "new" | "--baseline", _)
            | (_, "-r" | "--result") => {}
            _ if command == "report" && word.ends_with(".json") => {
                sandbox.run(&format!("run associativity --export {}", word.replace('*', "1")));
            }
            _ if word.ends_with(".toml") && !sandbox.path(word).exists() => {
                sandbox.write(word, SCENARIO);
            }
            _ if word.ends_with('/') => _ = sandbox.write(&format!("{word}sum.toml"), SCENARIO),
            _ if is_tensor(word) => {
                let address = word.split_once('=').map_or(word, |named| named.1);
                files.save(&sandbox, address, tensor(input_shape(op, position)));
                position += 1;
                others.push(word);
            }
            _ => others.push(word),
        }
    }
    let call = shlex::try_join(others).unwrap();
    for result in results {
        let exact = sandbox.run(&format!("exact {call} -o made.npy"));
        assert_eq!(exact.status, 0, "{script}: {exact:?}");
        files.save(&sandbox, result, sandbox.load("made.npy"));
    }
    if let Some(at) = words.iter().position(|word| *word == "--baseline") {
        let mut earlier = words.clone();
        earlier[at] = "--export";
        earlier.retain(|word| *word != "--accept-no-worse");
        sandbox.run(&shlex::try_join(earlier).unwrap());
    }
    sandbox
}
