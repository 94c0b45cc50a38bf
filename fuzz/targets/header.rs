#![no_main]

skillpen_fuzz::target!(header);
