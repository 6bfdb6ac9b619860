use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use gleaner_protocol::size::MIB;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const HEADER: &str = "time_s,task,cpus_allocated,cpus_used,mem_allocated_mb,mem_used_mb\n";
const BODY: &str = "0,web,4,2.021,8192,1432.5\n300,db,0.5,0.125,512,\n";

fn read(saved: impl Read) -> Result<Vec<Row>, String> {
    let all = || -> Result<Vec<Row>, Flaw> {
        let mut rows = Rows::open(saved)?;
        std::iter::from_fn(|| rows.next().transpose()).collect()
    };
    all().map_err(|flaw| flaw.in_file("trace").to_string())
}

fn clean() -> String {
    format!("{HEADER}{BODY}")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[track_caller]
fn assert_reads_as_clean(saved: impl AsRef<[u8]>) {
    let shown = String::from_utf8_lossy(saved.as_ref());
    let rows = read(saved.as_ref()).unwrap_or_else(|error| panic!("{error}\n{shown}"));
    let values = rows
        .iter()
        .map(|it| (it.time.as_secs(), it.key, it.allocated, it.used));
    let expected = [
        (
            0,
            key(b"web"),
            [Some(4000), Some(8192 * MIB)],
            [Some(2021), Some(2865 * MIB / 2)],
        ),
        (
            300,
            key(b"db"),
            [Some(500), Some(512 * MIB)],
            [Some(125), None],
        ),
    ];
    assert_eq!(values.collect::<Vec<_>>(), expected, "{shown}");
}

#[track_caller]
fn assert_refused(saved: impl AsRef<[u8]>, expected: &str) {
    let error = read(saved.as_ref()).unwrap_err();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn the_encoding_makes_no_difference() {
    let marked = format!("\u{feff}{}", clean().replace('\n', "\r\n"));
    assert_reads_as_clean(clean());
    assert_reads_as_clean(clean().trim_end());
    assert_reads_as_clean(clean().replace('\n', "\r"));
    assert_reads_as_clean(&marked);
    assert_reads_as_clean(utf16(&marked, u16::to_le_bytes));
    assert_reads_as_clean(utf16(&marked, u16::to_be_bytes));
    assert_reads_as_clean(utf16(&clean(), u16::to_le_bytes));
    assert_reads_as_clean(gzip(&marked));
    assert_reads_as_clean([gzip(HEADER), gzip(BODY)].concat());
}

#[test]
fn the_layout_makes_no_difference() {
    let semicolons = clean().replace(',', ";");
    for saved in [
        clean().replace(',', "\t"),
        clean().replace(',', "\t").replace('.', ","),
        semicolons.replace('.', ","),
        format!("```csv\n{}```\n", clean()),
        format!("sep=;\n{semicolons};;;;;\n"),
        clean().replace(',', " , "),
        clean()
            .replace(",web", ", \"web\"")
            .replace("2.021", "2.021e0\u{a0}"),
        clean()
            .replace("2.021", "\"2,021\"")
            .replace("1432.5", "\"1432,5\"")
            .replace("0.5,0.125", "\"0,5\",\"0,125\""),
        clean().replace('\n', ",\n\n  \n"),
        format!("Use by \"task, 1 March\n\ntask,all\n{}", clean()),
        clean().replace("\n300", &format!("\n\u{feff}{HEADER}300")),
        format!("Time (s),TASK,CPUs allocated,cpus-used,Mem Allocated [MB], mem_used_mb \n{BODY}"),
        "mem_used_mb,note,cpus_used,task,mem_allocated_mb,cpus_allocated,time_s\n\
         1432.5,\"a,\nb\",2.021,web,8192,4,0.0\n,,0.125,db,512,.5,3e2"
            .into(),
    ] {
        assert_reads_as_clean(saved);
    }
}

#[test]
fn a_name_is_any_bytes_and_a_no_break_space_in_it_is_a_space() {
    assert_eq!(key("my\u{a0}db".as_bytes()), key(b"my db"));
    assert_ne!(key(b"caf\xe9"), key(b"caf\xe8"));
}

#[test]
fn a_date_is_the_seconds_since_1970() {
    for date in [
        "2026-03-01T21:20:00Z",
        "2026-03-01 21:20",
        "2026-03-01T21:20:00.000",
        "2026-03-01T22:20:00+01:00",
        "2026-03-01 16:20:00 -0500",
        "2026-03-02 06:20:00+09",
        "2026-03-01 21:20:00 UTC",
        "2026-03-01 21:20:00 +0000 UTC",
    ] {
        let rows = read(format!("{HEADER}{date},a,1,1,1,1").as_bytes()).unwrap();
        assert_eq!(rows[0].time.as_secs(), 1_772_400_000, "{date}");
    }
}

#[test]
fn a_bad_cell_is_named_by_its_line_and_column() {
    for (row, expected) in [
        (
            "9,a,1,-0.5,1,1",
            "column 4 (cpus_used): \"-0.5\" is negative",
        ),
        (
            "9,a,1,NaN,1,1",
            "column 4 (cpus_used): \"NaN\" is not a number",
        ),
        (
            "9,a,inf,1,1,1",
            "column 3 (cpus_allocated): \"inf\" is not a number",
        ),
        (
            "9,a,1,1,2 GB,1",
            "column 5 (mem_allocated_mb): \"2 GB\" is not a number",
        ),
        (
            "9,a,1,1,1,8e12",
            "column 6 (mem_used_mb): \"8e12\" is more than any host has",
        ),
        (
            "9,a,1,1,\"8,192\",1",
            "column 5 (mem_allocated_mb): \"8,192\" has a comma",
        ),
        ("-9,a,1,1,1,1", "column 1 (time_s): \"-9\" is negative"),
        (
            "1772400000000,a,1,1,1,1",
            "column 1 (time_s): \"1772400000000\" is too large",
        ),
        (
            "01/02/2026,a,1,1,1,1",
            "column 1 (time_s): \"01/02/2026\" is neither",
        ),
        (
            "2026-02-30,a,1,1,1,1",
            "column 1 (time_s): \"2026-02-30\" is neither",
        ),
        (
            "2026-03-01,a,1,1,1,1",
            "column 1 (time_s): \"2026-03-01\" is a date without a zone",
        ),
        (",a,1,1,1,1", "column 1 (time_s): the cell is empty"),
        ("9,,1,1,1,1", "column 2 (task): the cell is empty"),
        (
            "9,a,1,0,5,1,1",
            "column 7: the header has 6 cells and this row has 7",
        ),
        (
            "9,a,1,1",
            "column 5: the header has 6 cells and this row has 4",
        ),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let saved = format!("title\n{}\n\n{row}\n", clean()).replace('\n', end);
            assert_refused(saved, &format!("line 7, {expected}"));
        }
    }
}

#[test]
fn thousands_are_never_taken_for_decimals() {
    let with = |separator, rows| format!("{}{rows}", HEADER.replace(',', separator));
    let ambiguous = "line 2, column 5 (mem_allocated_mb): \"8,192\" is ambiguous";
    assert_refused(with(",", "0,a,4,2,\"8,192\",900\n"), ambiguous);
    assert_refused(with("\t", "0\ta\t4\t2\t8,192\t1,432\n"), ambiguous);
    assert_refused(with(";", "0;a;4;2;8.192;900\n"), "\"8.192\" is ambiguous");
    assert_refused(with(";", "0;a;4;2,5;8.192;900\n"), "\"8.192\" has a point");
    assert_refused(with(";", "0;a;4;2;1.234,5;900\n"), "is not a number");
}

#[test]
fn a_header_that_is_not_quite_right_is_explained() {
    assert_refused("", "it is empty");
    assert_refused(BODY, "no line is a header");
    assert_refused(clean().replace("_mb", "_gb"), "no column mem_allocated_mb");
    assert_refused(clean().replace("time_s", "when"), "no column time_s");
    assert_refused(
        clean().replace("task", "task,Task"),
        "columns 2 and 3 are both task",
    );
    assert_refused(b"PK\x03\x04...", "workbook");
    let cpu_only = read(&b"time_s,task,cpus_allocated,cpus_used\n0,a,2,1"[..]).unwrap();
    assert_eq!(cpu_only[0].used, [Some(1000), None]);
}

#[test]
fn a_file_that_was_cut_short_or_never_ends_is_refused() {
    let gzipped = gzip(&clean());
    assert_refused(&gzipped[..gzipped.len() - 9], "cut short");
    assert_refused(
        format!("{HEADER}0,a,1,1,1,1,\"\n{BODY}"),
        "line 2: a quote is never closed",
    );
    for byte in [0, b'x', b'\n'] {
        assert!(read(io::repeat(byte)).is_err());
        let error = read(clean().as_bytes().chain(io::repeat(byte))).unwrap_err();
        assert!(error.contains("line 4: the row is longer"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_damage_causes_a_panic(edits in prop::collection::vec((any::<usize>(), any::<u8>()), 1..4)) {
        let mut saved = clean().into_bytes();
        for (place, byte) in edits {
            saved.insert(place % saved.len(), byte);
        }
        drop(read(&saved[..]));
    }
}
