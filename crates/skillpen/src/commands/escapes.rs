//! Lets a script's colours and progress bars through to a terminal. Sequences that set the
//! clipboard or the title, or that make the terminal answer, are left out.

use vte::{Params, Parser, Perform};

/// Colours, moving the cursor, erasing and scrolling.
const DRAWING: &str = "mABCDEFGHJKLMPSTX@`adefsu";
/// The cursor's visibility, line wrapping, and drawing a frame at once.
const MODES: [u16; 3] = [25, 7, 2026];
/// The parser keeps all of a sequence that does not end.
const LONGEST_SEQUENCE: usize = 1 << 20;

#[derive(Default)]
pub struct EscapeFilter {
    parser: Parser,
    swallowed: usize,
    has_drawn: bool,
}

struct Passed(String);

impl EscapeFilter {
    /// A sequence that these bytes only start is kept for the next ones.
    pub fn pass(&mut self, bytes: &[u8]) -> String {
        let mut passed = Passed(String::new());
        self.parser.advance(&mut passed, bytes);
        self.swallowed = if passed.0.is_empty() { self.swallowed + bytes.len() } else { 0 };
        if self.swallowed > LONGEST_SEQUENCE {
            (self.parser, self.swallowed) = (Parser::new(), 0);
        }
        self.has_drawn |= passed.0.contains('\x1b');
        passed.0
    }

    /// Puts the terminal back, so that a script cannot hide what skillpen says next.
    pub fn finish(&mut self) -> &'static str {
        if std::mem::take(&mut self.has_drawn) { "\x1b[0m\x1b[?25h\x1b[?7h\x1b[?2026l" } else { "" }
    }
}

impl Perform for Passed {
    fn print(&mut self, character: char) {
        self.0.extend((!character.is_control()).then_some(character));
    }

    fn execute(&mut self, byte: u8) {
        self.0.extend(b"\x07\x08\t\n\x0b\x0c\r".contains(&byte).then_some(char::from(byte)));
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], is_cut: bool, action: char) {
        let is_harmless = match (marks, action) {
            // It would erase what has scrolled out of sight.
            (b"", 'J') => params.iter().all(|param| param[0] < 3),
            // With more numbers, it has xterm report the mouse.
            (b"", 'T') => params.len() <= 1,
            (b"", _) => DRAWING.contains(action),
            (b"?", 'h' | 'l') => params.iter().all(|param| MODES.contains(&param[0])),
            _ => false,
        };
        if is_harmless && !is_cut {
            let joined =
                |param: &[u16]| param.iter().map(u16::to_string).collect::<Vec<_>>().join(":");
            let numbers = params.iter().map(joined).collect::<Vec<_>>().join(";");
            // The parser gives 0 for a number that was left out.
            let numbers = if numbers == "0" && action != 'm' { "" } else { &numbers };
            self.0.push_str(&format!("\x1b[{}{numbers}{action}", String::from_utf8_lossy(marks)));
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _is_cut: bool, byte: u8) {
        if marks.is_empty() && b"78M".contains(&byte) {
            self.0.extend(['\x1b', char::from(byte)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drawing_passes_and_nothing_else_does() {
        let drawing = "é\x1b[1;31mred\x1b[0m\x1b[38:5:9m\r\x1b[2K\x1b[A\x1b[?25l\x1b7\t\n";
        let refused = [
            "\x1b]52;c;aGk=\x07",
            "\x1b]0;title\x1b\\",
            "\x1b[6n\x1b[c\x1b[>c\x1b[21t\x1b[?1000h\x1b[?2004$p\x1b[?u\x1b[3J",
            "\x1bP$qm\x1b\\\x1b_Ga=q\x1b\\\x1bZ\x1bc\x05",
            "\u{9b}",
        ];
        for (given, expected) in
            refused.map(|text| (text, "")).into_iter().chain([(drawing, drawing)])
        {
            // A sequence may arrive in pieces.
            for size in [1, 3, 1000] {
                let (mut filtered, text) = (EscapeFilter::default(), format!("<{given}>"));
                let passed: String =
                    text.as_bytes().chunks(size).map(|it| filtered.pass(it)).collect();
                assert_eq!(passed, format!("<{expected}>"));
            }
        }
    }
}
