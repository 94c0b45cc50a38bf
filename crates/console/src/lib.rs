//! The web pages. They are the files in `assets`, which call the REST API as any client does.

mod assets;
mod markdown;

pub use assets::{asset, shell};
pub use markdown::{Piece, markdown};
