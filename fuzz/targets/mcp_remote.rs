#![no_main]

skillpen_fuzz::target!(mcp_remote);
