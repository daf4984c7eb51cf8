"""Tests of import_cycles.py, each on a small crate."""

import tempfile
import unittest
from pathlib import Path

from import_cycles import cycles, import_graph


def cycles_in(files: dict[str, str]) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for file, source in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(source)
        found = cycles(import_graph(folder / "lib.rs"))
        return [[str(file.relative_to(folder)) for file in cycle] for cycle in found]


def cycles_with(source: str) -> list[list[str]]:
    """The cycles of a crate in which a.rs imports b.rs, and b.rs has this source."""
    return cycles_in(
        {"lib.rs": "mod a; mod b; mod c;", "a.rs": "use crate::b::B;", "b.rs": source, "c.rs": ""}
    )


class ImportCycles(unittest.TestCase):
    def test_every_way_to_write_a_path_is_an_import(self) -> None:
        for source in [
            "use crate::a::A;",
            "use super::a::A as Other;",
            "use self::super::a::*;",
            "use crate::{c::C, a::{self, A}};",
            "use {std::io, crate::{c::{C, D,}, a::A,},};",
            "fn f() { crate::a::f::<u8>() }",
            "fn f() { use crate::a::A; }",
            "use crate::a; fn f() -> Vec<a::A> {}",
            "use crate::a::{self as other}; fn f() { other::f() }",
            "use crate::*; fn f() { a::f() }",
            "fn f<'x>(x: &'x str) { println!(\"{} {}\", '\"', super::a::A) }",
            "macro_rules! m { () => { $crate::a::f() } }",
            '#[serde(with = "crate::a::time")] struct B;',
            "mod tests { use super::super::a::A; }",
            "use crate::a; mod tests { use super::*; fn f() { a::f() } }",
            "mod inner { fn f() {} } use super::a::A;",
        ]:
            with self.subTest(source):
                self.assertEqual(cycles_with(source), [["a.rs", "b.rs"]])

    def test_comments_text_and_other_crates_are_no_imports(self) -> None:
        for source in [
            "// use crate::a::A;\n/* crate::a::A */ /// [`crate::a::A`]",
            'const S: [&str; 2] = ["\\" use crate::a::A;", r#"" crate::a::A "#];',
            "use other::a::A; fn f() -> impl Sized + use<> { other::a::f(); a::f() }",
            "mod tests { use super::*; mod a {} fn f() { a::f() } }",
            "pub(super) use crate::c::C;",
        ]:
            with self.subTest(source):
                self.assertEqual(cycles_with(source), [])

    def test_a_cycle_is_followed_through_a_re_export(self) -> None:
        files = {"lib.rs": "mod a; mod b;", "a.rs": "use crate::b::B;", "b/inner.rs": "use crate::a::A;"}
        for export in ["pub use self::inner::B;", "pub use inner::*;"]:
            found = cycles_in({**files, "b/mod.rs": f"mod inner; {export}"})
            self.assertEqual(found, [["a.rs", "b/mod.rs", "b/inner.rs"]])

    def test_a_module_is_followed_under_the_name_of_its_re_export(self) -> None:
        lib = "mod a; mod b; pub use b::inner as short;"
        files = {"lib.rs": lib, "a.rs": "use crate::short::B;", "b.rs": "pub mod inner;"}
        self.assertEqual(cycles_in({**files, "b/inner.rs": "use crate::a::A;"}), [["a.rs", "b/inner.rs"]])

    def test_a_sibling_must_be_imported_by_its_own_path(self) -> None:
        files = {"lib.rs": "mod a; mod run; pub use a::A; pub use run::run;", "run.rs": ""}
        self.assertEqual(cycles_in({**files, "a.rs": "use crate::run::run;"}), [])
        self.assertEqual(cycles_in({**files, "a.rs": "use crate::run;"}), [["a.rs", "lib.rs"]])

    def test_a_module_in_a_named_file_is_read(self) -> None:
        files = {"lib.rs": '#[path = "far/b.rs"] mod a; fn f() { a::g() }', "far/b.rs": "use super::f;"}
        self.assertEqual(cycles_in(files), [["far/b.rs", "lib.rs"]])


if __name__ == "__main__":
    unittest.main()
