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
use crate::recorder::Roots;

const ELF: Ctx = Ctx { container: Container::Big, le: Endian::Little };
const SYMBOL_SIZE: usize = 24;
const SECTION_SIZE: usize = 64;
const SYMBOLS_AT_ONCE: usize = 16_384;
/// Ten times what PyTorch's largest library has.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_NAME: usize = 128;
/// The sizes of a pointer and of an `unordered_map`. Only variables of these sizes have their names read.
const WANTED_SIZES: [u64; 2] = [8, 56];

#[derive(Default)]
pub struct Variables {
    /// None if the libraries cannot be read, or have no symbols.
    pub recorders: Option<Roots>,
    /// c10's copy of the global rank, which is -1 without a process group.
    pub rank: Option<u64>,
}

pub fn find_variables(target: Target) -> Variables {
    let maps = target.file("maps").unwrap_or_default();
    let variables = |library: &str| {
        let (base, path) = mappings(&maps).find(|(_, path)| path.rsplit('/').next() == Some(library))?;
        let found = writable_variables(&open_regular(target, path)?)?;
        Some(found.into_iter().map(|(name, offset)| (name, base.wrapping_add(offset))).collect::<Vec<_>>())
    };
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

/// The names and offsets of c10's and c10d's variables. The table has 13 MB and its names 77, so neither is read whole.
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
            if name.starts_with(b"_ZZN4c10d") || name.starts_with(b"_ZN3c10L") {
                found.push((
                    std::ffi::CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(),
                    symbol.st_value,
                ));
            }
        }
    }
    Some(found)
}
