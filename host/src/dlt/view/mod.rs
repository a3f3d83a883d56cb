//! The shapes in which dead letters are shown: rows, pages, export lines and the detail view.

mod decoded;
mod detail;
pub mod export;
mod page;
mod row;
mod shown;

pub use decoded::Decoded;
pub use detail::{LetterDetail, Visibility, with_detail};
pub use export::ExportLine;
pub use page::{LetterSummary, PageRequest, page_of_events, page_of_letters};
pub use row::LetterRow;
pub use shown::{ShownLetter, with_shown};
