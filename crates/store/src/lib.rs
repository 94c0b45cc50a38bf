//! What skillpen keeps on disk.
