//! Inspections on disk: gzipped JSON, one file for each process.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use gputrace_analysis::render::printable;
use gputrace_analysis::{from_json, is_inspection};
use itertools::Itertools;

use crate::digest::node::Digest;
use crate::inspection::Inspection;
use crate::report::Report;
use crate::verdict::analysis::analyze;

/// Far more than an agent writes.
const MAX_JSON_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", printable(&path.to_string_lossy()))]
pub struct FileError {
    pub path: PathBuf,
    cause: String,
}

/// The inspections that `paths` name, each once. A folder stands for those in it, at any depth.
pub fn find_inspections(paths: &[PathBuf]) -> Vec<PathBuf> {
    let below = |path: &PathBuf| {
        let entries = walkdir::WalkDir::new(path).sort_by_file_name().into_iter();
        let visible = entries.filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
        // A named file that is not there is kept, so that reading it gives the error.
        visible.filter_map(|entry| {
            entry.map_or_else(|error| error.path().map(Path::to_owned), |entry| Some(entry.into_path()))
        })
    };
    let is_json = |path: &Path| path.extension().is_some_and(|end| end == "gz" || end == "json");
    let files =
        paths.iter().flat_map(below).filter(|path| is_inspection(path) && is_json(path) && !path.is_dir());
    files.unique_by(|path| path.canonicalize().unwrap_or_else(|_| path.clone())).collect()
}

/// Reads a file that is gzipped, or that a user has unpacked.
pub fn read_inspection(path: &Path) -> Result<Inspection, FileError> {
    let failure = |cause: String| FileError { path: path.to_owned(), cause: printable(&cause) };
    let file =
        File::open(path).map_err(|error| failure(format!("cannot open it: {error}; check the path")))?;
    let is_packed = path.extension().is_some_and(|end| end == "gz");
    let json: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut inspection: Inspection = io::read_to_string(json.take(MAX_JSON_BYTES))
        .map_err(|error| error.to_string())
        .and_then(|text| from_json(text.as_bytes()))
        .map_err(|error| failure(format!("it is no whole inspection ({error}); download it again")))?;
    if inspection.format > Inspection::FORMAT {
        return Err(failure(format!(
            "it has the format {} of a later release; upgrade gputrace",
            inspection.format
        )));
    }
    inspection.clean();
    Ok(inspection)
}

/// Reads the files, and gives the report on those that are whole. The others go to [`Report::errors`].
pub fn analyze_files(files: &[PathBuf]) -> (Report, Vec<Inspection>) {
    let (inspections, errors): (Vec<_>, Vec<_>) =
        files.iter().map(|file| read_inspection(file)).partition_result();
    let by_node = inspections.into_iter().into_group_map_by(|inspection| inspection.process.node.clone());
    let by_node =
        by_node.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, inspections)| inspections).collect_vec();
    let report = analyze(&by_node.iter().map(|inspections| Digest::of(inspections)).collect_vec());
    (Report { errors: errors.iter().map(FileError::to_string).collect(), ..report }, by_node.concat())
}

pub fn write_inspection(inspection: &Inspection, file: impl Write) -> io::Result<()> {
    let mut json = BufWriter::new(GzEncoder::new(file, Compression::fast()));
    serde_json::to_writer(&mut json, inspection)?;
    json.into_inner()?.finish()?.flush()
}
