//! A vocabulary file as a table, read line by line exactly as TensorFlow does. Its words stay in the file's text.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::error::{Result, bail, ensure};
use crate::kernels::hash::{Key, Positions};
use crate::support::picking::{pick, scatter};
use crate::support::{Keys, index_tensor, parse_numbers};
use crate::tensor::{BufferPool, DType, Tensor};
use crate::{Form, Forms, Site};

/// Where in a line a key or a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    WholeLine,
    LineNumber,
    Column(usize),
}

/// The attributes of an InitializeTableFromTextFile node.
#[derive(Clone, Copy, Debug)]
pub struct TextFileLayout {
    key: Field,
    value: Field,
    lines: Option<usize>,
    delimiter: u8,
    offset: i64,
}

impl TextFileLayout {
    pub fn of(site: &Site) -> Result<Self> {
        let field = |name| match site.attr::<i64>(name)? {
            -2 => Ok(Field::WholeLine),
            -1 => Ok(Field::LineNumber),
            _ => site.attr(name).map(Field::Column),
        };
        let &[delimiter] = site.attr::<&[u8]>("delimiter")? else { bail!("the delimiter must be one byte") };
        let (key, value, lines) = (field("key_index")?, field("value_index")?, site.attr("vocab_size").ok());
        Ok(Self { key, value, lines, delimiter, offset: site.attr("offset")? })
    }
}

/// A byte order mark is part of the first line.
struct Lines {
    text: Bytes,
    /// Where each line starts, and where one more would.
    starts: Vec<u32>,
    layout: TextFileLayout,
}

impl Lines {
    fn split(mut text: Bytes, layout: TextFileLayout) -> Result<Self> {
        ensure!(text.len() < u32::MAX as usize, Limit: "a vocabulary file must be smaller than 4 GiB");
        if text.contains(&b'\r') {
            let mut without_returns = text.to_vec();
            without_returns.retain(|&byte| byte != b'\r');
            text = without_returns.into();
        }
        let last_end = text.last().filter(|&&last| last != b'\n').map(|_| text.len());
        let ends = memchr::memchr_iter(b'\n', &text).chain(last_end).take(layout.lines.unwrap_or(usize::MAX));
        let mut starts = vec![0];
        for end in ends {
            ensure!(starts.last() != Some(&(end as u32)), "line {} is empty", starts.len());
            starts.push(end as u32 + 1);
        }
        let found = starts.len() - 1;
        ensure!(found > 0, "the file is empty");
        let wanted = layout.lines.unwrap_or(found);
        ensure!(found == wanted, "there are {found} lines, but vocab_size is {wanted}");
        Ok(Self { text, starts, layout })
    }

    fn len(&self) -> usize {
        self.starts.len() - 1
    }

    fn cell(&self, line: usize, field: Field) -> Option<&[u8]> {
        let whole = &self.text[self.starts[line] as usize..self.starts[line + 1] as usize - 1];
        match field {
            Field::Column(column) => whole.split(|&byte| byte == self.layout.delimiter).nth(column),
            _ => Some(whole),
        }
    }

    fn word(&self, line: usize) -> &[u8] {
        self.cell(line, self.layout.key).unwrap_or_default()
    }

    /// `numbers` has the keys, unless they are text.
    #[inline]
    fn key<'a>(&'a self, line: usize, numbers: Option<&'a Tensor>) -> Key<'a> {
        match numbers.and_then(|numbers| Keys::of(numbers).ok()) {
            Some(numbers) => numbers.get(line),
            None => Key::Bytes(self.word(line)),
        }
    }

    fn number(&self, line: usize) -> i64 {
        self.layout.offset.wrapping_add(line as i64)
    }

    fn check(&self, field: Field, dtype: DType) -> Result<()> {
        ensure!(field != Field::LineNumber || dtype == DType::I64, "line numbers are int64, and not {dtype}");
        if let Field::Column(column) = field
            && let Some(line) = (0..self.len()).find(|&line| self.cell(line, field).is_none())
        {
            bail!("line {} has no column {column}", line + 1);
        }
        Ok(())
    }

    /// One field of every line, which has been checked.
    fn read(&self, field: Field, dtype: DType) -> Result<Tensor> {
        let (pool, shape) = (&mut BufferPool::default(), [self.len()]);
        let mut cells = (0..self.len()).filter_map(|line| self.cell(line, field));
        if field == Field::LineNumber {
            return index_tensor(pool, dtype, &shape, (0..).map(|line| self.number(line)));
        }
        if dtype == DType::String {
            return Tensor::from_strings(&shape, cells);
        }
        let mut numbers = parse_numbers(pool, dtype, &shape, &mut cells)?;
        if dtype == DType::I32 {
            // TensorFlow adds the offset to numbers of this one type.
            let offset = self.layout.offset as i32;
            numbers.values_mut::<i32>()?.iter_mut().for_each(|number| *number = number.wrapping_add(offset));
        }
        Ok(numbers)
    }
}

pub struct FileTable {
    lines: Lines,
    /// The first line of each key.
    index: Positions,
    /// Missing if the keys are text.
    keys: Option<Tensor>,
    /// Missing if the values are the lines' numbers.
    values: Option<Tensor>,
}

impl FileTable {
    /// One table for all the models that hold the same `text` in memory, as the versions of a served model do.
    pub fn shared(text: Bytes, layout: TextFileLayout, types: (DType, DType)) -> Result<Form<Self>> {
        static TABLES: LazyLock<Forms> = LazyLock::new(Forms::default);
        let source = Tensor::from_bytes(DType::U8, &[text.len()], text.clone())?;
        TABLES.try_get_or_make(&[&source], (layout, types), || Self::new(text, layout, types))
    }

    /// As in TensorFlow, a key may repeat only with the same value.
    fn new(text: Bytes, layout: TextFileLayout, (key_type, value_type): (DType, DType)) -> Result<Self> {
        let lines = Lines::split(text, layout)?;
        lines.check(layout.key, key_type)?;
        lines.check(layout.value, value_type)?;
        let keys = (key_type != DType::String).then(|| lines.read(layout.key, key_type)).transpose()?;
        keys.as_ref().map(Keys::of).transpose()?;
        let values = (layout.value != Field::LineNumber).then(|| lines.read(layout.value, value_type)).transpose()?;

        let key_at = |line| lines.key(line, keys.as_ref());
        let value_at = |line| values.as_ref().and_then(|values| values.view(line, &[]).ok());
        let index = Positions::new(lines.len() as u32, key_at, |line, earlier| {
            let agrees = values.is_some() && value_at(line) == value_at(earlier);
            ensure!(agrees, "the key {} is in the table twice, with different values", key_at(line));
            Ok(())
        })?;
        Ok(Self { lines, index, keys, values })
    }

    pub fn size(&self) -> usize {
        self.index.count()
    }

    pub fn line_of(&self, key: Key) -> Option<usize> {
        self.index.find(key, |line| self.lines.key(line, self.keys.as_ref()))
    }

    /// `default` has one element, unless there are no keys.
    pub fn find(&self, pool: &mut BufferPool, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        let lines = Keys::of(keys)?.iter().map(|key| self.line_of(key));
        let Some(values) = &self.values else {
            let default = default.values::<i64>()?.first().copied().unwrap_or_default();
            let numbers = lines.map(|line| line.map_or(default, |line| self.lines.number(line)));
            return index_tensor(pool, DType::I64, keys.shape(), numbers);
        };
        let mut found = lines.enumerate().filter_map(|(place, line)| Some((place, line?)));
        scatter(pool, keys.shape(), default, values, &mut found)
    }

    /// The keys and their values, in the order of the file.
    pub fn export(&self, pool: &mut BufferPool) -> Result<(Tensor, Tensor)> {
        let mut first_lines = Vec::from_iter(self.index.iter());
        first_lines.sort_unstable();
        let (lines, shape) = (first_lines.iter().copied(), [self.size()]);
        let keys = match &self.keys {
            Some(keys) => pick(pool, &shape, keys, lines.clone()),
            None => Tensor::from_strings(&shape, lines.clone().map(|line| self.lines.word(line))),
        };
        let values = match &self.values {
            Some(values) => pick(pool, &shape, values, lines),
            None => index_tensor(pool, DType::I64, &shape, lines.map(|line| self.lines.number(line))),
        };
        Ok((keys?, values?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::literals::{tensor, tensors};
    use crate::{Attrs, attrs, find};

    const WORDS: (DType, DType) = (DType::String, DType::I64);

    fn layout(attrs: Attrs) -> TextFileLayout {
        let def = find("InitializeTableFromTextFileV2").unwrap();
        TextFileLayout::of(&Site { def, attrs: &attrs, inputs: &[] }).unwrap()
    }

    fn entries(attrs: Attrs, text: &'static str, types: (DType, DType)) -> Result<Vec<Tensor>> {
        let (keys, values) = FileTable::new(text.into(), layout(attrs), types)?.export(&mut BufferPool::default())?;
        Ok(vec![keys, values])
    }

    #[test]
    fn files_are_read_by_line() {
        let lines = |count: i64, text| {
            entries(attrs! { key_index: -2, value_index: -1, offset: 5, vocab_size: count }, text, WORDS)
        };
        assert_eq!(lines(-1, "a b\r\nc"), Ok(tensors(r#"["a b", "c"]; [5, 6]"#)));
        assert_eq!(lines(1, "a\n\n"), Ok(tensors(r#"["a"]; [5]"#)));
        assert_eq!(lines(-1, "a\n\n").unwrap_err().message(), "line 2 is empty");
        assert_eq!(lines(-1, "").unwrap_err().message(), "the file is empty");
        assert!(lines(3, "a\nb\n").is_err());
        assert!(lines(-1, "a\nb\na\n").unwrap_err().message().contains("\"a\" is in the table twice"));
        let columns = |text| entries(attrs! { key_index: 1, value_index: 0 }, text, (DType::I64, DType::F32));
        assert_eq!(columns("0.5\t7\n2\t3\n0.5\t7\n"), Ok(tensors("[7, 3]; [0.5, 2]")));
        assert_eq!(columns("0.5\t7\n1\n").unwrap_err().message(), "line 2 has no column 1");
        assert!(columns("0.5\t7\n1\t7\n").is_err());
    }

    #[test]
    fn a_key_gives_its_value_or_the_default() {
        let found = |attrs, types, keys, default| {
            let table = FileTable::new("a\t10\nb\t20".into(), layout(attrs), types).unwrap();
            table.find(&mut BufferPool::default(), &tensor(keys), &tensor(default)).unwrap()
        };
        let keys = r#"[["b", "b\t20"], ["", "a"]]"#;
        assert_eq!(found(attrs! { key_index: 0, value_index: -1 }, WORDS, keys, "-1"), tensor("[[1, -1], [-1, 0]]"));
        assert_eq!(found(attrs! { key_index: 0, value_index: 1 }, WORDS, keys, "7"), tensor("[[20, 7], [7, 10]]"));
        let names = found(attrs! { key_index: -1, value_index: 0 }, (DType::I64, DType::String), "[1, 2]", r#""?""#);
        assert_eq!(names, tensor(r#"["b", "?"]"#));
    }

    #[test]
    fn one_text_in_one_layout_makes_one_table() {
        let text = Bytes::from(b"a\nb\n".to_vec());
        let table = |offset: i64| {
            FileTable::shared(text.clone(), layout(attrs! { key_index: -2, value_index: -1, offset: offset }), WORDS)
        };
        let [first, again, shifted] = [0, 0, 1].map(|offset| table(offset).unwrap());
        assert!(std::ptr::eq(&*first, &*again) && !std::ptr::eq(&*first, &*shifted));
    }
}
