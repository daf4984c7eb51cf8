//! Finds PyTorch's private variables, by the symbol tables of the libraries that a process has mapped.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::section_header::{SHF_WRITE, SHT_SYMTAB};
use goblin::elf::sym::STT_OBJECT;
use goblin::elf::{Elf, SectionHeader, Symtab};
use rustix::fs::{Mode, OFlags};

use super::target::Target;
use crate::recorder::{Memory, Roots};

const ELF: Ctx = Ctx { container: Container::Big, le: Endian::Little };
const SYMBOL_SIZE: usize = 24;
const SECTION_SIZE: usize = 64;
const SYMBOLS_AT_ONCE: usize = 16_384;
/// Ten times what PyTorch's largest library has.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_NAME: usize = 128;
/// The sizes of a pointer and of an `unordered_map`. Only variables of these sizes have their names read.
const WANTED_SIZES: [u64; 2] = [8, 56];
/// The names of the counters that number memory pools begin with one of these, by PyTorch's release.
const POOL_COUNTERS: [&str; 2] = ["_ZN3c104cuda7MemPool", "_ZN2at4cuda7MemPool"];
/// The starts of the names of c10d's and c10's other variables.
const OTHER_VARIABLES: [&str; 2] = ["_ZZN4c10d", "_ZN3c10L"];

#[derive(Default)]
pub struct Variables {
    /// None if the libraries cannot be read, or have no symbols.
    pub recorders: Option<Roots>,
    /// c10's copy of the global rank, which is -1 without a process group.
    pub rank: Option<u64>,
}

pub fn find_variables(target: Target) -> Variables {
    let maps = target.file("maps").unwrap_or_default();
    let variables = |library: &str| variables_of(target, &maps, library);
    let find = |all: Option<&Vec<(String, u64)>>, start: &str, end: &str| {
        all?.iter().find(|(name, _)| name.starts_with(start) && name.ends_with(end)).map(|found| found.1)
    };
    let instance = |all| find(all, "_ZZN4c10d14FlightRecorder", "3getEvE8instance");
    let cpu = variables("libtorch_cpu.so");
    let gpu = ["libtorch_cuda.so", "libtorch_hip.so"].into_iter().find_map(variables);
    Variables {
        recorders: cpu.is_some().then(|| Roots {
            cpu: instance(cpu.as_ref()),
            gpu: instance(gpu.as_ref()),
            registry: find(cpu.as_ref(), "_ZZN4c10d17getFlightRecorder", "8registry"),
        }),
        rank: find(variables("libc10.so").as_ref(), "_ZN3c10L11GLOBAL_RANKE", ""),
    }
}

/// Whether PyTorch has numbered a memory pool, as it does for each CUDA graph. None if its counters are not found.
pub fn has_cuda_graphs(target: Target) -> Option<bool> {
    let maps = target.file("maps")?;
    let libraries = ["libc10_cuda.so", "libtorch_cuda.so"].into_iter();
    let counters =
        libraries.filter_map(|library| variables_of(target, &maps, library)).flatten().filter(|(name, _)| {
            POOL_COUNTERS.iter().any(|start| name.starts_with(start)) && name.ends_with("uid_E")
        });
    // Each holds the next number, and begins at 1.
    counters.filter_map(|(_, address)| target.word(address)).max().map(|next| next > 1)
}

/// The names and addresses of the wanted variables of one mapped library.
fn variables_of(target: Target, maps: &str, library: &str) -> Option<Vec<(String, u64)>> {
    let (base, path) = mappings(maps).find(|(_, path)| path.rsplit('/').next() == Some(library))?;
    let found = writable_variables(&open_regular(target, path)?)?;
    Some(found.into_iter().map(|(name, offset)| (name, base.wrapping_add(offset))).collect())
}

/// Whether each libpython is a plain file. py-spy opens it without a look, and opening a device can have effects.
pub fn has_plain_libpython(target: Target) -> bool {
    let maps = target.file("maps").unwrap_or_default();
    mappings(&maps)
        .filter(|(_, path)| path.contains("/libpython"))
        .all(|(_, path)| open_regular(target, path).is_some())
}

/// The start and the path of each mapping of a file, lowest first.
fn mappings(maps: &str) -> impl Iterator<Item = (u64, &str)> {
    maps.lines().filter_map(|line| {
        Some((u64::from_str_radix(line.split_once('-')?.0, 16).ok()?, &line[line.find('/')?..]))
    })
}

fn open_regular(target: Target, path: &str) -> Option<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = File::from(
        rustix::fs::openat(rustix::fs::CWD, target.path(&format!("root{path}")), flags, Mode::empty())
            .ok()?,
    );
    handle
        .metadata()
        .ok()?
        .is_file()
        .then(|| File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok())?
}

/// The names and offsets of the wanted variables. The table has 13 MB and its names 77, so neither is read whole.
fn writable_variables(file: &File) -> Option<Vec<(String, u64)>> {
    let read = |offset: u64, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let header = Elf::parse_header(&read(0, 64)?).ok()?;
    let count = usize::from(header.e_shnum);
    let sections =
        SectionHeader::parse_from(&read(header.e_shoff, count * SECTION_SIZE)?, 0, count, ELF).ok()?;
    let table = sections
        .iter()
        .find(|section| section.sh_type == SHT_SYMTAB && section.sh_size <= MAX_TABLE_BYTES)?;
    let names = sections.get(usize::try_from(table.sh_link).ok()?)?;
    let is_writable = |index: usize| {
        sections.get(index).is_some_and(|section| section.sh_flags & u64::from(SHF_WRITE) != 0)
    };

    let (mut found, symbols) = (Vec::new(), usize::try_from(table.sh_size).ok()? / SYMBOL_SIZE);
    for first in (0..symbols).step_by(SYMBOLS_AT_ONCE) {
        let count = SYMBOLS_AT_ONCE.min(symbols - first);
        let bytes = read(table.sh_offset.checked_add((first * SYMBOL_SIZE) as u64)?, count * SYMBOL_SIZE)?;
        for symbol in &Symtab::parse(&bytes, 0, count, ELF).ok()? {
            if symbol.st_type() != STT_OBJECT
                || !WANTED_SIZES.contains(&symbol.st_size)
                || !is_writable(symbol.st_shndx)
            {
                continue;
            }
            let mut name = [0; MAX_NAME + 1];
            file.read_at(&mut name[..MAX_NAME], names.sh_offset.checked_add(symbol.st_name as u64)?).ok()?;
            if OTHER_VARIABLES.iter().chain(&POOL_COUNTERS).any(|start| name.starts_with(start.as_bytes())) {
                found.push((
                    std::ffi::CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(),
                    symbol.st_value,
                ));
            }
        }
    }
    Some(found)
}
