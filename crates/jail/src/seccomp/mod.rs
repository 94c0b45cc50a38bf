//! Compiles the rules into classic BPF.
//!
//! Calls with the same verdict form ranges, which the program finds by binary search. The kernel
//! loads that several times faster than one comparison for each call.

mod renames;
mod rules;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, sock_filter,
};

pub use self::renames::{Rename, Renames};
use self::rules::{Test, Verdict};
use crate::plan::Bounds;

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

pub(crate) fn program(bounds: &Bounds) -> Vec<sock_filter> {
    // The 32-bit tables give the same numbers other meanings.
    let mut program = vec![
        load(ARCHITECTURE),
        jump(BPF_JEQ, rules::ARCHITECTURE, 1, 0),
        answer(SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
    ];
    program.extend(search(&ranges(bounds)));
    program
}

/// The first number of each range, with its verdict. The last range has no end.
fn ranges(bounds: &Bounds) -> Vec<(u32, Verdict)> {
    let mut verdicts = Vec::new();
    for (number, verdict) in rules::all(bounds) {
        let number = number as usize;
        verdicts.resize(verdicts.len().max(number + 2), rules::UNLISTED);
        verdicts[number] = verdict;
    }
    let mut ranges: Vec<_> = (0..).zip(verdicts).collect();
    ranges.dedup_by_key(|(_, verdict)| *verdict);
    ranges
}

fn search(ranges: &[(u32, Verdict)]) -> Vec<sock_filter> {
    let (low, high) = match ranges {
        [(_, verdict)] => return decide(*verdict),
        _ => ranges.split_at(ranges.len() / 2),
    };
    let low = search(low);
    [vec![jump(BPF_JGE, high[0].0, low.len(), 0)], low, search(high)].concat()
}

fn decide(verdict: Verdict) -> Vec<sock_filter> {
    let refuse = |errno: i32| answer(SECCOMP_RET_ERRNO | errno as u32);
    let tests = match verdict {
        Verdict::Allow => return vec![answer(SECCOMP_RET_ALLOW)],
        Verdict::Refuse(errno) => return vec![refuse(errno)],
        Verdict::AllowIf(tests) => tests,
    };
    let mut code = Vec::new();
    for &(argument, test, errno) in tests {
        // The low half only: the kernel ignores the rest of each of these arguments.
        code.push(load(ARGUMENTS + 8 * argument));
        match test {
            Test::NoBitOf(mask) => code.push(jump(BPF_JSET, mask, 0, 1)),
            Test::Not(value) => code.push(jump(BPF_JEQ, value, 0, 1)),
            Test::OneOf(values) => code.extend(
                values
                    .iter()
                    .enumerate()
                    .map(|(at, &value)| jump(BPF_JEQ, value as u32, values.len() - at, 0)),
            ),
            Test::AllowedIfEqual(value) => {
                code.extend([jump(BPF_JEQ, value, 0, 1), answer(SECCOMP_RET_ALLOW)]);
                continue;
            }
        }
        code.push(refuse(errno));
    }
    code.push(answer(SECCOMP_RET_ALLOW));
    code
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

fn jump(comparison: u32, value: u32, if_true: usize, if_false: usize) -> sock_filter {
    let short = |distance: usize| u8::try_from(distance).expect("the rules fit short jumps");
    sock_filter {
        code: (BPF_JMP | comparison | BPF_K) as u16,
        jt: short(if_true),
        jf: short(if_false),
        k: value,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(program: &[sock_filter], architecture: u32, number: u32, arguments: [u32; 3]) -> u32 {
        let (mut at, mut value) = (0, 0);
        loop {
            let step = program[at];
            at += 1;
            let taken = match u32::from(step.code) {
                BPF_RET => return step.k,
                code if code == BPF_LD | BPF_W | BPF_ABS => {
                    value = match step.k {
                        NUMBER => number,
                        ARCHITECTURE => architecture,
                        offset => arguments[(offset - ARGUMENTS) as usize / 8],
                    };
                    continue;
                }
                code if code == BPF_JMP | BPF_JEQ => value == step.k,
                code if code == BPF_JMP | BPF_JGE => value >= step.k,
                _ => value & step.k != 0,
            };
            at += usize::from(if taken { step.jt } else { step.jf });
        }
    }

    #[test]
    fn the_program_gives_every_number_the_verdict_of_its_rule() {
        const X32: u32 = 0x4000_0000;
        for visible_memory_only in [false, true] {
            let bounds = Bounds { processes: None, visible_memory_only };
            let program = program(&bounds);
            for number in (0..1024).chain([X32, X32 + 1, u32::MAX]) {
                let rule = rules::all(&bounds).find(|rule| rule.0 == i64::from(number));
                let expected = match rule.map_or(rules::UNLISTED, |rule| rule.1) {
                    Verdict::Allow => SECCOMP_RET_ALLOW,
                    Verdict::Refuse(errno) => SECCOMP_RET_ERRNO | errno as u32,
                    Verdict::AllowIf(_) => continue,
                };
                assert_eq!(
                    run(&program, rules::ARCHITECTURE, number, [0; 3]),
                    expected,
                    "{number}"
                );
            }
        }
    }

    #[test]
    fn another_architecture_is_killed() {
        let program = program(&Bounds { processes: None, visible_memory_only: false });
        assert_eq!(run(&program, 0x4000_0003, 1, [0; 3]), SECCOMP_RET_KILL_PROCESS);
    }
}
