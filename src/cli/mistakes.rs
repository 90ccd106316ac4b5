//! Advice for the mistakes that people bring from other tools, where a like spelling would mislead.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};

use crate::error::Error;
use crate::files;
use crate::op::OperationKind;
use crate::scenario::Scenario;

const TOLERANCES: &[&str] = &["--atol", "--rtol", "--tol", "--tolerance", "--max-ulp"];

/// Commands, flags that they lack, and what to do instead.
const FLAGS: &[(&[&str], &[&str], &str)] = &[
    (
        &["judge"],
        TOLERANCES,
        "a verdict needs no tolerance. To apply one, write the result with `fpaudit exact` and \
         give it to `fpaudit compare`",
    ),
    (&["run"], TOLERANCES, "a verdict needs no tolerance; to add one, --set limits.max_abs=1e-3"),
    (&["run"], &["--seed"], "write --set seed=N"),
    (&["run"], &["--dtype"], "write --set dtype=T"),
    (&["judge", "exact"], &["--dim", "--dims"], "it is called --axis"),
    (&["judge", "exact"], &["-k"], "write --k"),
    (&["run", "judge", "compare", "report"], &["-o", "--out"], "--export FILE writes the report"),
];

/// The parser's complaint about a command line, or better advice where there is some.
pub fn explain(misuse: &clap::Error, arguments: &[OsString]) -> String {
    let advice = || {
        let flag = misuse.get(ContextKind::InvalidArg)?.to_string();
        let commands = super::Cli::grammar();
        let command = arguments.iter().find_map(|word| commands.find_subcommand(word))?.get_name();
        let (.., help) =
            FLAGS.iter().find(|it| it.0.contains(&command) && it.1.contains(&&*flag))?;
        Some(format!("error: {}", crate::error!("{command} has no flag {flag}").help(*help)))
    };
    let is_unknown = misuse.kind() == ErrorKind::UnknownArgument;
    is_unknown.then(advice).flatten().unwrap_or_else(|| misuse.render().to_string())
}

/// The operation with this name, or else how to write what was probably meant.
pub fn operation(name: &str) -> Result<std::sync::Arc<OperationKind>, Error> {
    // A file's name could be read as an expression too.
    if Path::new(files::split(name).0).is_file()
        && OperationKind::all().all(|kind| kind.name != name)
    {
        let error = crate::error!("unknown operation `{name}`");
        return Err(error.help("the operation comes before its inputs, as in `matmul a.npy b.npy`"));
    }
    OperationKind::named(name).map_err(|error| match name {
        "mm" | "bmm" | "gemm" | "gemv" | "spmm" | "addmm" | "baddbmm" => {
            error.help("that is `matmul a b [c]`, which gives alpha * a @ b + beta * c")
        }

        "sdpa" | "scaled_dot_product_attention" => error.help("that is `attention q k v [mask]`"),
        _ => error,
    })
}

/// The scenarios at this address, or else what was probably meant.
pub fn scenarios(address: &str) -> Result<Vec<Scenario>, Error> {
    Scenario::find(address).map_err(|error| {
        let (path, completed) = (Path::new(address), format!("{address}.toml"));
        let is_tensor = || path.is_file() && files::read_all(address, &Default::default()).is_ok();
        if !path.exists() && Path::new(&completed).is_file() {
            error.help(format!("did you mean `{completed}`?"))
        } else if !address.ends_with(".toml") && is_tensor() {
            crate::error!("{address} holds tensors, not a scenario")
                .help("give it to `fpaudit judge`, `compare` or `inspect`")
        } else {
            error
        }
    })
}
