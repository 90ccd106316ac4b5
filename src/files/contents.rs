//! A tensor, with what its file says around the numbers.

use crate::tensor::Tensor;

/// All that was read from an entry.
#[derive(Debug, Clone)]
pub struct Contents {
    /// The numbers.
    pub tensor: Tensor,
    /// The rest.
    pub labels: Labels,
}

/// What a file holds about a tensor besides its elements.
#[derive(Debug, Clone, Default)]
pub struct Labels {
    /// The titles, headers and comments of a text, in order.
    pub lines: Vec<TextLine>,
    /// Each row's cells in index and text columns, ended by a line feed. Empty if there are none.
    pub index: String,
    /// The name of each axis, or none at all if the file names none. One that it leaves out is empty.
    pub dimensions: Vec<String>,
    /// The first axis that the file lets grow, which is usually time.
    pub unlimited: Option<usize>,
    /// True where an element is absent, if the file can say so. The tensor has NaN there.
    pub mask: Option<Tensor>,
}

/// A line of text, or the comment that ends one, which is no part of the tensor.
#[derive(Debug, Clone)]
pub struct TextLine {
    /// Its number in the file, from 1.
    pub number: usize,
    /// What it says.
    pub text: String,
    /// Whether it is a comment.
    pub is_comment: bool,
    /// The decimal mark of its file.
    pub mark: u8,
    /// The names that it gives the columns, if it has one for each.
    pub header: Option<ColumnNames>,
}

/// A name for each column of a table.
#[derive(Debug, Clone)]
pub struct ColumnNames {
    /// From left to right.
    pub names: Vec<String>,
    /// Whether they stand where nothing but a header would. A title may have as many words.
    pub is_certain: bool,
}

impl From<Tensor> for Contents {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, labels: Labels::default() }
    }
}
