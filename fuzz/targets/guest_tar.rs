#![no_main]

skillpen_fuzz::target!(guest_tar);
