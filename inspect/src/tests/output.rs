use super::fixture::*;
use crate::frame::deepest_users;
use crate::*;

#[test]
fn the_location_is_the_deepest_line_that_the_user_wrote() {
    let packages = "/opt/venv/lib/python3.12/site-packages";
    for (stack, expected) in [
        (
            format!(
                "run.py:3 <module> > {packages}/transformers/trainer.py:9 train > {packages}/unheard_of/a.py:1 f"
            ),
            "run.py:3 in <module>",
        ),
        (
            format!(
                "/opt/venv/bin/fit:8 <module> > {packages}/ours/loop.py:5 Loop.step > torch/nn/module.py:1 call"
            ),
            "loop.py:5 in step",
        ),
        ("a.py:1 main > a.py:2 main.<locals>.<genexpr>".to_owned(), "a.py:1 in main"),
        (
            "pkg/__init__.py:4 load > /opt/pytorch/torch/serialization.py:1 load > python/gzip.py:2 read"
                .to_owned(),
            "pkg/__init__.py:4 in load",
        ),
    ] {
        let frames = frames(&stack);
        assert_eq!(frames[deepest_users(&frames.iter().collect::<Vec<_>>()).unwrap()].location(), expected);
    }
}

#[test]
fn a_jobs_names_reach_neither_a_terminal_nor_a_page_as_anything_but_text() {
    let hostile = "<script>\u{1b}[2J\n\u{202e}";
    let made = rank(0).standing(READING, Wait::FileRead).with(|made| {
        made.reading.frames[1].function = hostile.into();
        made.reading.frames[1].file = format!("/{hostile}.py");
        (made.process.pod, made.reading.threads[0].name) = (hostile.into(), hostile.into());
    });
    let folder = tempfile::tempdir().unwrap();
    write_inspection(&made.0, std::fs::File::create(folder.path().join("a.inspection.json.gz")).unwrap())
        .unwrap();
    let (report, inspections) = analyze_files(&find_inspections(&[folder.path().to_owned()]));
    let (text, page, stacks) =
        (render::text(&report), render::html_page(&report), render::speedscope(&inspections).to_string());
    assert!(
        text.contains("<script>") && page.contains("&lt;script&gt;") && !page.contains("<script>"),
        "{text}{page}"
    );
    assert!(![text, page, stacks].concat().contains(['\u{1b}', '\u{202e}']));
}

#[test]
fn a_damaged_file_is_named_with_its_remedy_and_the_others_still_count() {
    let folder = tempfile::tempdir().unwrap();
    let whole = rank(0).standing(READING, Wait::FileRead).0;
    let json = serde_json::to_string(&whole).unwrap();
    for (name, text) in [
        ("unpacked", json.clone()),
        ("cut", json[..100].to_owned()),
        ("later", json.replace("Inspection\":1", "Inspection\":2")),
    ] {
        std::fs::write(folder.path().join(format!("{name}.inspection.json")), text).unwrap();
    }
    let (report, inspections) =
        analyze_files(&find_inspections(&[folder.path().to_owned(), "absent.inspection.json.gz".into()]));
    assert_eq!(inspections, [whole]);
    let remedies: Vec<_> = report.errors.iter().map(|error| error.rsplit("; ").next().unwrap()).collect();
    assert_eq!(remedies, ["download it again", "upgrade gputrace", "check the path"]);
}

#[test]
fn speedscope_gets_each_stack_from_its_root_with_the_time_that_it_stands_for() {
    let made = rank(3).seen(READING, Wait::FileRead, 400).seen(AT_ITEM, Wait::Running, 100);
    let file = render::speedscope(&[made.0]);
    let profile = &file["profiles"][0];
    assert_eq!(
        (&profile["samples"], &profile["weights"]),
        (&serde_json::json!([[0, 1], [2]]), &serde_json::json!([4.0, 1.0]))
    );
    assert_eq!(
        file["shared"]["frames"][1],
        serde_json::json!({"name": "read_shard", "file": "/app/data.py", "line": 41})
    );
}

#[test]
fn a_set_of_ranks_keeps_its_members_and_refuses_made_up_runs() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let members: std::collections::BTreeSet<_> =
            (0..random.usize(..40)).map(|_| random.i32(0..60)).collect();
        let set: RankSet = serde_json::from_str(
            &serde_json::to_string(&members.iter().copied().collect::<RankSet>()).unwrap(),
        )
        .unwrap();
        assert!(set.iter().eq(members));
    }
    assert_eq!(serde_json::to_string(&(0..16_384).step_by(8).collect::<RankSet>()).unwrap(), "[[0,8,2048]]");
    for runs in ["[[0,1,2000000000]]", "[[0,0,5]]", "[[5,1,2],[0,1,1]]", "[[-1,1,1]]"] {
        assert!(serde_json::from_str::<RankSet>(runs).is_err(), "{runs}");
    }
}

#[test]
fn no_number_in_a_file_makes_the_analysis_panic() {
    let all = world(3);
    let job = all.iter().map(|&number| {
        rank(number)
            .stepped(("0", &all), 0.5, 9.0)
            .issued(("0", &all), "all_reduce", 8.0, number == 1)
            .standing(IN_BACKWARD, Wait::Lock)
            .0
    });
    let json = serde_json::to_string(&job.collect::<Vec<_>>()).unwrap();
    let pieces: Vec<_> = json
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .map(|piece| str::from_utf8(piece).unwrap())
        .collect();
    let (mut random, mut analyzed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..400 {
        let extremes = ["0", "1", "7", "2147483647", "4294967295", "9223372036854775807"];
        let change = |piece: &&str| {
            if piece.as_bytes()[0].is_ascii_digit() && random.u8(..) < 6 {
                extremes[random.usize(..6)].to_owned()
            } else {
                (*piece).to_owned()
            }
        };
        if let Ok(inspections) =
            serde_json::from_str::<Vec<Inspection>>(&pieces.iter().map(change).collect::<String>())
        {
            let report = analyze(&[Digest::of(&inspections)]);
            analyzed +=
                usize::from(!render::text(&report).is_empty() && !render::html_body(&report).is_empty());
        }
    }
    assert!(analyzed > 100, "{analyzed}");
}
