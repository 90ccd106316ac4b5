use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::files::DecimalMark;
use crate::number::Format;
use crate::number::vector::at_each_width;
use crate::tensor::{Dtype, Tensor};

fn parse_with(text: &str, options: ReadOptions) -> Result<Tensor> {
    read(&Bytes::new(text.to_string()), &options).map(|contents| contents.tensor)
}

fn parse(text: &str) -> Tensor {
    parse_with(text, ReadOptions::default()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

/// Each is the matrix [[1.5, -2], [0.25, 3000]].
const SAME_MATRIX: &[&str] = &[
    "1.5 -2\n0.25 3e3",
    "  1.5\t-2.\r\n\r\n +.25\t3000 \r\n",
    "1.5\t\t-2\r.25\t\t3000\r",
    "\u{feff}1.5,-2\n0.25,3000\n",
    "1.5, -2,\n0.25, 3000,\n",
    "Results [run 3]\n\nx [m],\"y, mean\"\n\"1.5\",\"-2\"\n,\n0.25,\"3,000.0\"\n",
    "sep=;\r\nMessung 2;\r\na;b\r\n1,5;-2\r\n;\r\n0,25;3.000,0\r\n",
    ";;\n;1,5;\u{2212}2\n;0,25;3\u{a0}000\n",
    "1,5\t-2\n0,25\t3000\n",
    "1,5 -2,0\n0,25 3000\n",
    "\"1,5\",-2\n\"0,25\",3000\n",
    ",0,1\n0,1.5,-2.0\n1,0.25,3000.0\n",
    "\"\",\"V1\",\"V2\"\n\"r1\",1.5,-2\n\"r2\",0.25,3000\n",
    "# made by savetxt, 2 rows\n1.5 -2 # first\n0.25 3000 # last, really\n# end\n",
    " 0.15D+01 -0.2d1\n 2.5D-001 0.3E4\n",
    "*********\n* RUN 7 *\n*********\n*** final ***\n1.5 -2\n0.25 3000\n",
    "```text\n1.5 -2\n0.25 3000\n```\n",
    "step 1 energy= 1.25\n1.5 -2\n0.25 3000\n",
    " 1.50E+00-2.00E+00\n 2.50E-01 3.00E+03\n",
    "1*1.5, -2\n0.25, 1*3000\n",
    "site,x,day,y\n\"Ulm, west\",1.5,2027-01-02,-2\nNA,0.25,2027-01-03,3000\n",
    "Tag;x;y\n02.01.2027;1,5;-2\n03.01.2027;0,25;3000\n",
    "site,x,y\n,,m\nUlm,1.5,-2\nKiel,0.25,3000\n",
    "H 1.5 -2\nO 0.25 3000\n",
    "0x1.8p0 -0x1p+1\n0X1P-2 0x1.77p11\n",
    "tensor([[ 1.5000e+00, -2.0000e+00],\n        [ 2.5000e-01,  3.0000e+03]], \
     device='cuda:0', grad_fn=<MmBackward0>)",
    "[12:00:01] torch.Size([2, 2])\nParameter containing:\n\
     tensor([[1.5, -2.], [.25, 3000.]], requires_grad=True)\n",
    ">>> np.array([[1, 2]]) @ x[0]\narray([[1.5, -2. ],\n       [0.25, 3000.]])\n>>> ",
    "Out[3]: [[ 1.5e+00 -2.0e+00]\n [ 2.5e-01  3.0e+03]]\n",
    "[array([1.5, -2]), array([0.25, 3000])]",
    "[[np.float64(1.5), np.float64(-2.0)], [0.25, 3000]]",
    "tf.Tensor(\n[[1.5 -2]\n [0.25 3000]], shape=(2, 2), dtype=float64)",
    "%%matrixmarket MATRIX coordinate Real general\r\n% note\r\n\r\n2 2 5\r\n\
     2 2 3e3\r\n1 1 1\r\n1\t2  -2\r\n2 1 .25\r\n1 1 0.5\r\n",
    "%%MatrixMarket matrix array real general\n2 2\n1.5 0.25\n-2\n3000\n",
];

/// Each with words that its error must have.
const REFUSED: &[(&str, &str)] = &[
    ("1,5\n2,25\n", "--decimal"),
    ("1,234\t5,678\n", "--decimal"),
    ("0,1,2\n0.5,1.5,2.5\n", "--skip-rows"),
    ("1 2 3\n4 5\n", "line 2: it has 2 values"),
    ("1.0,,3.0\n4.0,,6.0\n", "line 1: a cell is empty"),
    ("1.0,2.0,\n3.0,4.0,\n", "line 1: each row ends with `,`"),
    ("# note\n;1,5\n;2,5\n", "line 2: each row starts with `;`"),
    ("1.0 2.O\n3.0 4.0\n", "line 1: `2.O`"),
    ("1.0 oops\n3.0 4.0\n", "line 1: `oops`"),
    ("1.0\r2.0\rTotal\r", "line 3: `Total`"),
    ("x\n\u{ff11}.5\n2.5\n", "line 2"),
    ("1.5\n#DIV/0!\n2.5\n", "`#DIV/0!`"),
    ("   1.0e+03 *\n\n 1.0 2.0 3.0\n", "scales"),
    ("1;2,5\n3;4.5\n", "`4.5` does not have the decimal mark `,`"),
    ("********\n4.0 5.0\n", "line 1: `********` is how Fortran"),
    ("x y z\n**************** 2.0\n4.0 5.0 6.0\n", "line 2: `****"),
    ("********1.0E+03\n4.0 5.0\n", "Fortran"),
    ("****\n****\n4.0 5.0\n", "Fortran"),
    ("**** ****\n4.0,5.0,6.0\n", "Fortran"),
    ("a,1.5\nb,oops\nc,2.5\n", "line 1"),
    ("a,b,1.5,2.5\nc,d,3.5\n", "line 1"),
    ("id,x\n\"a\nb\",1.5\nc,2.5\n", "line 2: a quotation"),
    ("a,1.5\nb,2.O\n", "line 2: `2.O`"),
    ("a,****\nb,2.5\n", "Fortran"),
    ("1.000200.000\n", "not a number"),
    ("99999999999999*1.5\n", "memory"),
    ("1e400\n", "beyond the range"),
    ("0x3f800000\n", "--stored-as"),
    ("0.5 9007199254740993\n", "9007199254740993 would change"),
    ("tensor([0.1, ..., 0.9])", "--shown-only"),
    ("tensor([[1., 2.], [3.]])", "has 1 items"),
    ("[[1, 2], 3]", "brackets"),
    ("[1, [2]]", "brackets"),
    ("[1,, 2]", "missing"),
    ("tensor([1., 2.", "truncated"),
    ("tensor([1.])\ntensor([2.])", "line 2: there are more"),
    ("[1 2]\n3 4\n", "line 2: there are more"),
    ("1 2\n[3 4]\n", "line 1: there are more"),
    ("tensor(indices=tensor([[0]]), values=tensor([1.]), size=(2,))", "sparse"),
    ("only words\n", "line 1"),
    ("# nothing\n", "no numbers"),
    (
        "%%MatrixMarket matrix coordinate complex general\n1 1 1\n1 1 1\n",
        "line 3: an entry of a complex matrix has 4",
    ),
    ("(1.5,2.5) (3.5,x)\n", "line 1"),
    ("%%MatrixMarket matrix coordinate real general\n2 2 1\n0 1 1\n", "counted from 1"),
    ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1.5 1 1\n", "not an index"),
    ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1\n", "3 numbers"),
    ("%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "both triangles"),
    ("%%MatrixMarket matrix array real general\n2 1\n1\n", "truncated"),
];

/// Texts for the test of damaged files.
pub fn samples() -> impl Iterator<Item = &'static str> {
    SAME_MATRIX.iter().copied().chain(REFUSED.iter().map(|case| case.0))
}

#[test]
fn one_matrix_reads_the_same_however_it_is_written() {
    for text in SAME_MATRIX {
        let utf16: Vec<u8> = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'))
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect();
        assert!(recognises(&utf16, &ReadOptions::default()));
        for tensor in
            [parse(text), read(&Bytes::new(utf16), &ReadOptions::default()).unwrap().tensor]
        {
            assert_eq!(
                (tensor.shape(), &*tensor.to_f64()),
                (&[2, 2][..], &[1.5, -2.0, 0.25, 3000.0][..]),
                "{text:?}"
            );
        }
    }
}

#[test]
fn doubtful_text_is_refused_with_its_cause() {
    for (text, words) in REFUSED {
        let error = parse_with(text, ReadOptions::default()).expect_err(text).to_string();
        assert!(error.contains(words), "{text:?}: {error}");
    }
}

#[test]
fn missing_cells_are_nan_and_repeats_are_written_out() {
    for (text, values) in [
        ("1.0,2.0,\n,5.0,6.0\n", "[2, 3] [1.0, 2.0, NaN, NaN, 5.0, 6.0]"),
        ("a,b\n1.0,\n2.0,\n", "[2, 2] [1.0, NaN, 2.0, NaN]"),
        ("1\t\t3\n\t2\t\n", "[2, 3] [1.0, NaN, 3.0, NaN, 2.0, NaN]"),
        ("x\n\"\"\n2.5\n", "[2] [NaN, 2.5]"),
        (",a,b\n0,1.5,2.5\n1,,\n", "[2, 2] [1.5, 2.5, NaN, NaN]"),
        ("Na K\nNA 1.5\n2.5 N/A\n", "[2, 2] [NaN, 1.5, 2.5, NaN]"),
        ("id,x\na,\nb,2.5\n", "[2] [NaN, 2.5]"),
        (" 2*1.5 3\n 3*0.5\n", "[2, 3] [1.5, 1.5, 3.0, 0.5, 0.5, 0.5]"),
    ] {
        let tensor = parse(text);
        assert_eq!(format!("{:?} {:?}", tensor.shape(), tensor.to_f64()), values, "{text:?}");
    }
}

#[test]
fn options_settle_the_doubts() {
    let check = |text, options, shape: &[usize], values: &[f64]| {
        let tensor = parse_with(text, options).unwrap();
        assert_eq!((tensor.shape(), &*tensor.to_f64()), (shape, values), "{text:?}");
    };
    let none = ReadOptions::default;
    check(
        "1,5\n2,25\n",
        ReadOptions { decimal: Some(DecimalMark::Comma), ..none() },
        &[2],
        &[1.5, 2.25],
    );
    check(
        "1,5\n2,25\n",
        ReadOptions { decimal: Some(DecimalMark::Point), ..none() },
        &[2, 2],
        &[1.0, 5.0, 2.0, 25.0],
    );
    check(
        "1.5,2\n",
        ReadOptions { decimal: Some(DecimalMark::Comma), ..none() },
        &[2],
        &[1.5, 2.0],
    );
    check("0,1\n0.5,1.5\n", ReadOptions { skip_rows: Some(1), ..none() }, &[2], &[0.5, 1.5]);
    check("a,1.5\nb,2.5\n", ReadOptions { skip_columns: Some(1), ..none() }, &[2], &[1.5, 2.5]);
    check(
        "1 2 3\n4\n",
        ReadOptions { shape: Some(vec![2, 2]), ..none() },
        &[2, 2],
        &[1.0, 2.0, 3.0, 4.0],
    );
    check(
        "[[1 ... 2]\n ...\n [3 ... 4]]",
        ReadOptions { shown_only: true, ..none() },
        &[2, 2],
        &[1.0, 2.0, 3.0, 4.0],
    );
    check(
        "0x3f80 0xc000",
        ReadOptions { stored_as: Some(Format::Bf16.into()), ..none() },
        &[2],
        &[1.0, -2.0],
    );
    check("0.1234-100 -1.#INF", none(), &[2], &[0.1234e-100, f64::NEG_INFINITY]);
    check("[0] 1.5\n[1] 2.5\n", ReadOptions { skip_columns: Some(1), ..none() }, &[2], &[1.5, 2.5]);
    check(",x\nrun #1,1.5\nrun #2,2.5\n", none(), &[2], &[1.5, 2.5]);
    let framed = "1.5,,2.5,\n3.5,,4.5,\n";
    let skip_empty = ReadOptions { skip_empty_columns: true, ..none() };
    check(framed, skip_empty, &[2, 2], &[1.5, 2.5, 3.5, 4.5]);
    check("1.5,2.5,\n", ReadOptions { shape: Some(vec![2]), ..none() }, &[2], &[1.5, 2.5]);
    check("tensor(2.5000)", none(), &[], &[2.5]);
    check("tensor([], size=(0, 3))", none(), &[0, 3], &[]);
}

#[test]
fn each_number_keeps_the_place_it_was_printed_to() {
    const EXACT: i16 = Tensor::PRINTED_EXACTLY;
    for (text, places) in [
        ("0.000000 2039820058624.000000 nan", [-6, -6, EXACT]),
        ("0.5 0.123457 1234.57", [-6, -6, -2]),
        ("0 2.52435e-29 2.03982e+12", [-34, -34, 7]),
        ("[1.2346e-04 0.0000e+00 1.0000e+00]", [-8, EXACT, -4]),
        ("[0.00012346 123.45678901 0.5]", [-8, -8, -8]),
        ("[1. 2. 0.]", [-8, -8, -8]),
        ("0.50,0.12345678,7", [-2, -8, -7]),
        ("1 2 0x1p0", [EXACT; 3]),
    ] {
        assert_eq!(parse(text).last_places().unwrap().stored(), places, "{text}");
    }
}

#[test]
fn text_gives_another_type_only_where_it_settles_every_value() {
    let recovered = parse("tensor([0.1001, 3.1406], dtype=torch.bfloat16)");
    assert_eq!(
        (recovered.format(), recovered.bits(0), recovered.bits(1)),
        (Some(Format::Bf16), 0x3dcd, 0x4049)
    );
    assert_eq!(parse("tensor([0.0012, 3.1406], dtype=torch.bfloat16)").format(), Some(Format::F64));
    assert_eq!(parse("tensor([-3, 4], dtype=torch.int32)").dtype(), Dtype::Int(4));
    assert_eq!(parse("[ True False]").dtype(), Dtype::Bool);
    let wide = parse("-1 9007199254740993");
    assert_eq!(
        (wide.dtype(), wide.bits(0), wide.bits(1)),
        (Dtype::Int(8), u64::MAX, (1 << 53) + 1)
    );
    assert_eq!(parse("18446744073709551615").bits(0), u64::MAX);
}

#[test]
fn decimals_are_rounded_as_the_standard_library_rounds_them() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut lines =
        vec!["9007199254740993.0".to_string(), "1e23".into(), "-0.0".into(), "5e-324".into()];
    for round in 0..30_000 {
        let (any, decimals) =
            (f64::from_bits(random.random::<u64>() % (0x7fe << 52)), random.random_range(0..36));
        lines.push(match round % 4 {
            0 => format!("{any:.decimals$e}"),
            1 => format!("{:.1$}", random.random::<f64>() * 100.0 - 50.0, decimals + 1),
            2 => {
                format!("{}e{}", random.random::<u64>() >> decimals, random.random_range(-330..288))
            }
            // Halfway between two neighbours.
            _ => format!("{}.5", random.random::<u64>() >> 11 | 1 << 52),
        });
    }
    for tensor in at_each_width(|| parse(&lines.join("\n"))) {
        assert_eq!(tensor.len(), lines.len());
        for (index, line) in lines.iter().enumerate() {
            assert_eq!(tensor.bits(index), line.parse::<f64>().unwrap().to_bits(), "{line}");
        }
    }
    lines[25_000] = "1 2".into();
    assert!(
        parse_with(&lines.join("\r\n"), ReadOptions::default())
            .unwrap_err()
            .message
            .starts_with("line 25001:")
    );
}

#[test]
fn a_batch_reads_any_cell_as_it_is_read_alone_or_leaves_it() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let alphabet = b"000000001112345678999999999012345678..,+-+-eeD /:f";
    let pick = |_| char::from(alphabet[random.random_range(0..alphabet.len())]);
    let text: String = (0..20_000).map(pick).collect();
    at_each_width(|| {
        let (mut batch, mut read) = (batch::CellBatch::new(), 0);
        for round in 0..text.len() / batch::SIZE - 1 {
            let cell = |at| round * batch::SIZE + at..round * batch::SIZE + at + (round + at) % 24;
            let (cells, mark) = (std::array::from_fn(cell), [b'.', b','][round % 2]);
            batch.read(text.as_bytes(), &cells, mark);
            for at in (0..batch::SIZE).filter(|&at| batch.forms[at] != 0) {
                let alone = decimal::whole(&text[cell(at)], mark);
                let alone = alone.map(|x| (x.value.to_bits(), x.place, x.digits, x.form));
                let (value, place) = (batch.values[at].to_bits(), batch.places[at]);
                let found = (value, place, batch.digits[at], batch.forms[at]);
                assert_eq!(Some(found), alone, "{}", &text[cell(at)]);
                read += 1;
            }
        }
        assert!(read > 2000, "{read}");
    });
}

#[test]
fn a_long_matrix_market_file_in_any_order_gives_the_sums_of_its_entries() {
    const COUNT: usize = 60_000;
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let mut expected = std::collections::BTreeMap::<(usize, usize), (f64, i16)>::new();
    let mut text =
        format!("%%MatrixMarket matrix coordinate real general\n900 2000000000 {COUNT}\n");
    for _ in 0..COUNT {
        let (row, column) = (random.random_range(0..900), random.random_range(0..60usize).pow(5));
        let decimals = random.random_range(2..9);
        let value = format!("{:.decimals$}", f64::from(random.random_range(-99..99)) / 2.0);
        let end = ["\n", "\r\n", " \n", " % note\n\n"][random.random_range(0..4)];
        text += &format!("{} \t{} {value}{end}", row + 1, column + 1);
        let entry = expected.entry((row, column)).or_insert((0.0, i16::MIN));
        *entry = (entry.0 + value.parse::<f64>().unwrap(), entry.1.max(-(decimals as i16)));
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let tensor = pool.install(|| parse(&text));
    let places = tensor.last_places().unwrap();
    let entries = tensor.sparse().unwrap().iter();
    let found = entries.map(|(&x, at)| (at, (x, places[at.0 * 2_000_000_000 + at.1])));
    assert!(found.eq(expected));
    assert_eq!(places[2], Tensor::PRINTED_EXACTLY);
}

#[test]
fn a_long_row_of_a_very_wide_matrix_is_sorted() {
    let entries: String = (1..=600u64).rev().map(|at| format!("1 {} {at}\n", at << 46)).collect();
    let banner = "%%MatrixMarket matrix coordinate integer general";
    let tensor = parse(&format!("{banner}\n1 {} 600\n{entries}", 1u64 << 56));
    assert!(tensor.sparse().unwrap().data().iter().copied().eq((1..=600).map(f64::from)));
}
