//! Makes one zip of what was fetched. Nothing is unpacked, and names stay as they came, so that the
//! one reader of zips judges every path and link.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use skillpen_policy::{Error, ErrorKind};
use skillpen_skill::LfsPointer;
use tar::EntryType;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::paths::join;

/// The reader of zips takes no longer a list of entries, so a longer one need not be written.
const LONGEST_DIRECTORY: usize = 16 << 20;
/// A tar's long names and attributes are read into memory.
const LONGEST_HEADERS: u64 = 64 << 10;

/// What a repository's zip holds that decides which files to fetch from LFS.
#[derive(Default)]
pub(super) struct Survey {
    pub pointers: Vec<(String, LfsPointer)>,
    pub skills: Vec<String>,
    pub plugins: Vec<String>,
}

/// Gives paths as if the zip lay at `folder`.
pub(super) fn survey(zip: &Path, folder: &str) -> Result<Survey, Error> {
    let surveying = || {
        let (mut zip, mut found) = (open(zip)?, Survey::default());
        for index in 0..zip.len() {
            let entry = zip.by_index(index)?;
            let path = join(folder, &String::from_utf8_lossy(entry.name_raw()));
            let holder = |file: &str| {
                let (before, end) = path.split_at_checked(path.len().checked_sub(file.len())?)?;
                let before = if before.is_empty() { before } else { before.strip_suffix('/')? };
                end.eq_ignore_ascii_case(file).then(|| before.to_owned())
            };
            found.skills.extend(holder("SKILL.md"));
            found.plugins.extend(holder(".claude-plugin/plugin.json"));
            if entry.is_file() && entry.size() <= LfsPointer::MOST_BYTES {
                let pointer = LfsPointer::parse(&start_of(entry, LfsPointer::MOST_BYTES)?);
                found.pointers.extend(pointer.map(|pointer| (path, pointer)));
            }
        }
        Ok(found)
    };
    surveying().map_err(unusable)
}

/// Puts each zip at its folder, and gives the files in `contents` that content.
pub(super) fn merge(
    zips: &[(String, PathBuf)],
    contents: &BTreeMap<String, PathBuf>,
    target: &Path,
) -> Result<(), Error> {
    write_zip(target, |merged| {
        for (folder, path) in zips {
            let mut zip = open(path)?;
            for index in 0..zip.len() {
                let entry = zip.by_index_raw(index)?;
                let name =
                    merged.admit(join(folder, &String::from_utf8_lossy(entry.name_raw())))?;
                if entry.is_dir() {
                    merged.zip.add_directory(name, stored(0o755))?;
                } else if entry.is_symlink() {
                    drop(entry);
                    let target = start_of(zip.by_index(index)?, 4096)?;
                    merged.zip.add_symlink(
                        name,
                        String::from_utf8_lossy(&target),
                        stored(0o777),
                    )?;
                } else if let Some(content) = contents.get(&name) {
                    merged.add(name, entry.unix_mode().unwrap_or(0o644), File::open(content)?)?;
                } else {
                    merged.zip.raw_copy_file_rename(entry, name)?;
                }
            }
            std::fs::remove_file(path)?;
        }
        Ok(())
    })
}

pub(super) fn from_files(files: &[(String, PathBuf)], target: &Path) -> Result<(), Error> {
    write_zip(target, |zip| {
        files
            .iter()
            .try_for_each(|(name, path)| zip.add(name.clone(), 0o644, File::open(path)?).map(drop))
    })
}

/// Returns the bytes that a gzipped tar unpacks to. It stops as soon as they are more than `most`.
pub(super) fn from_tar(tar: &Path, target: &Path, most: u64) -> Result<u64, Error> {
    write_zip(target, |zip| {
        let allowance = Cell::new(LONGEST_HEADERS);
        let reader = flate2::read::MultiGzDecoder::new(File::open(tar)?);
        let (mut tar, mut size) = (tar::Archive::new(Metered(reader, &allowance)), 0);
        for entry in tar.entries()? {
            let entry = entry?;
            let name = zip.admit(String::from_utf8_lossy(&entry.path_bytes()).into_owned())?;
            let link =
                String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            allowance.set(u64::MAX);
            match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let mode = entry.header().mode()?;
                    size += zip.add(name, mode, entry.take((most - size).saturating_add(1)))?;
                }
                EntryType::Symlink => zip.zip.add_symlink(name, link, stored(0o777))?,
                EntryType::Link => {
                    let depth = name.split('/').filter(|part| !matches!(*part, "" | ".")).count();
                    let link = format!("{}{link}", "../".repeat(depth.saturating_sub(1)));
                    zip.zip.add_symlink(name, link, stored(0o777))?;
                }
                EntryType::Directory => zip.zip.add_directory(name, stored(0o755))?,
                EntryType::XGlobalHeader => {}
                _ => {
                    return Err(io::Error::other(format!(
                        "`{name:.200}` is neither a file nor a link"
                    )));
                }
            }
            if size > most {
                break;
            }
            allowance.set(LONGEST_HEADERS);
        }
        Ok(size)
    })
}

struct Writer {
    zip: ZipWriter<BufWriter<File>>,
    directory_bytes: usize,
}

impl Writer {
    fn admit(&mut self, name: String) -> io::Result<String> {
        const ENTRY_BYTES: usize = 46;
        self.directory_bytes += ENTRY_BYTES + name.len();
        let fits = self.directory_bytes <= LONGEST_DIRECTORY;
        fits.then_some(name).ok_or_else(|| io::Error::other("it has too many entries"))
    }

    fn add(&mut self, name: String, mode: u32, mut content: impl Read) -> io::Result<u64> {
        self.zip.start_file(name, stored(mode))?;
        io::copy(&mut content, &mut self.zip)
    }
}

fn write_zip<T>(
    target: &Path,
    fill: impl FnOnce(&mut Writer) -> io::Result<T>,
) -> Result<T, Error> {
    let file = File::create(target).map_err(Error::internal)?;
    let mut writer = Writer { zip: ZipWriter::new(BufWriter::new(file)), directory_bytes: 0 };
    let filled = fill(&mut writer).map_err(unusable)?;
    writer.zip.finish().map_err(Error::internal)?.flush().map_err(Error::internal)?;
    Ok(filled)
}

/// Fails once its allowance is used up.
struct Metered<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's headers are too long"))?);
        Ok(count)
    }
}

fn open(zip: &Path) -> io::Result<ZipArchive<BufReader<File>>> {
    Ok(ZipArchive::new(BufReader::new(File::open(zip)?))?)
}

fn start_of(entry: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    entry.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

fn stored(mode: u32) -> SimpleFileOptions {
    SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .unix_permissions(mode)
}

fn unusable(error: io::Error) -> Error {
    Error::caused(ErrorKind::InvalidPackage, error, "Try again, or tell its publisher.")
        .context("the archive cannot be read")
}
