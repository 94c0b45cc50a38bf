#![no_main]

skillpen_fuzz::target!(zip);
