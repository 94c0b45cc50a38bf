use serde_json::json;

use crate::support::{Ran, World};

fn report(world: &World, csv: &[u8], options: &[&str]) -> Ran {
    world.write("project/data.csv", csv).skillpen(
        &[&["run", "csv-report", "scripts/report.py", "--", "data.csv"], options].concat(),
    )
}

#[test]
fn a_table_gives_the_same_chart_however_it_was_saved() {
    for csv in [
        "city,sales\nOslo,1200.5\nRome,-30\nOslo,10\n",
        "\u{feff}city, sales\r\n\r\nOslo, \"1,200.50\"\r\nRome, (30)\r\nOslo, $10\r\n,\r\n",
        "sep=;\nSales report;\n\ncity;sales;\nOslo;1.200,50 €;\nRome;−30;\nOslo;10;\nTotal;1.180,50;\n",
        "city\tsales\rOslo\t1\u{a0}200,5\rRome\t30-\rOslo\t10\rRome\tn/a",
        "remark,city,sales\n,,(EUR)\n,Oslo,1200.5\n,Rome,-30\n,OSLO.,4\n,Ｏｓｌｏ,6\n",
    ] {
        let summary = report(&World::new(), csv.as_bytes(), &[]).json();
        assert_eq!(
            summary["chart"],
            json!({"title": "sales by city", "bars": {"Oslo": 1210.5, "Rome": -30}}),
            "{csv:?}"
        );
    }
}

#[test]
fn what_is_ambiguous_is_not_guessed() {
    let world = World::new();
    assert_eq!(
        report(&world, b"city;sales\nOslo;1.234\n", &[]).says("Line 2").says("--decimal").code,
        1
    );
    assert_eq!(
        report(&world, b"city;sales\nOslo;1.234\n", &["--decimal", "comma"]).json()["chart"]["bars"]
            ["Oslo"],
        1234
    );
    assert_eq!(report(&world, b"city,sales\nK\xf6ln,1\n", &[]).says("--encoding").code, 1);
    assert_eq!(
        report(&world, b"city,sales\nK\xf6ln,1\n", &["--encoding", "cp1252"]).json()["chart"]["bars"]
            ["Köln"],
        1
    );
    assert_eq!(
        report(&world, b"city,sales\nOslo,1\nRome,2\nBern,1,200\n", &[]).says("Line 4").code,
        1
    );
}

#[test]
fn text_from_the_file_stays_text_in_the_page_and_the_chart() {
    let world = World::new();
    report(&world, b"<i>,n\n<script>&,1\n", &["--out", "page.html"]).ok();
    for text in [world.read("project/page.html"), world.read("project/chart.svg")] {
        assert!(
            text.contains("<svg")
                && text.contains("&lt;script&gt;&amp;")
                && !text.contains("<script")
                && !text.contains("<i>")
        );
    }
}
