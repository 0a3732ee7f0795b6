//! A list for each row, which costs nothing beyond its values while all lists are equally long.

use std::ops::Range;

use crate::words::{PackedWords, Word, put_words, take_words};
use crate::{Error, Result, Rows, is_on_wire, prefetch};

/// A list of values for each row. All together have fewer than 2^32.
#[derive(Clone, Debug, Default)]
pub struct Lists<T> {
    count: usize,
    /// The length of every list, unless there are `bounds`.
    width: usize,
    /// Where each list starts, and where the last one ends.
    bounds: Vec<u32>,
    values: Vec<T>,
}

/// How lists on the wire say where they end: not at all, by a byte for each length, or by their ends.
const EVEN: u8 = 0;
const SHORT: u8 = 1;
const ENDS: u8 = 2;

fn with_room<T>(length: usize) -> Result<Vec<T>> {
    let too_large = |_| Error::failed("a batch of rows is larger than 4 GiB. Select fewer columns");
    u32::try_from(length).map(|_| Vec::with_capacity(length)).map_err(too_large)
}

impl<T: Copy> Lists<T> {
    /// An empty list for each of `count` rows.
    pub fn empty(count: usize) -> Self {
        Self::even(count, Vec::new())
    }

    /// `values` as `count` lists of one length.
    pub fn even(count: usize, values: Vec<T>) -> Self {
        Self { count, width: values.len() / count.max(1), bounds: Vec::new(), values }
    }

    /// `values` cut at `bounds`, which ascend from 0 to their number.
    pub fn cut(bounds: Vec<u32>, values: Vec<T>) -> Self {
        let count = bounds.len() - 1;
        let width = (values.len() / count.max(1)) as u32;
        if bounds.windows(2).all(|ends| ends[1] - ends[0] == width) {
            return Self::even(count, values);
        }
        Self { count, width: 0, bounds, values }
    }

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, values: &[T]) {
        if self.bounds.is_empty() && values.len() != self.width {
            self.allow_length(values.len());
        }
        self.values.extend_from_slice(values);
        self.count += 1;
        if !self.bounds.is_empty() {
            self.bounds.push(self.values.len() as u32);
        }
    }

    #[cold]
    fn allow_length(&mut self, length: usize) {
        if self.count == 0 {
            self.width = length;
        } else {
            self.bounds.extend((0..=self.count).map(|row| (row * self.width) as u32));
        }
    }

    #[inline]
    fn index(&self, row: usize) -> Range<usize> {
        match self.bounds.get(row..row + 2) {
            Some(ends) => ends[0] as usize..ends[1] as usize,
            None => row * self.width..(row + 1) * self.width,
        }
    }

    /// The values of one row.
    #[inline]
    pub fn get(&self, row: usize) -> &[T] {
        &self.values[self.index(row)]
    }

    /// Hints that [`get`](Self::get) will soon look for a row.
    #[inline]
    pub fn prefetch_index(&self, row: usize) {
        self.bounds.get(row..).and_then(<[u32]>::first_chunk::<2>).inspect(|ends| prefetch(*ends));
    }

    #[inline]
    pub(crate) fn is_blank(&self) -> bool {
        self.values.is_empty()
    }

    /// The length of every list of all these, if they have one.
    fn common_width<'a>(mut parts: impl Iterator<Item = &'a Self> + Clone) -> Option<usize>
    where
        T: 'a,
    {
        let width = parts.clone().next().map_or(0, |part| part.width);
        parts.all(|part| part.bounds.is_empty() && part.width == width).then_some(width)
    }

    fn collect<'a>(
        width: Option<usize>,
        rows: impl ExactSizeIterator<Item = &'a [T]> + Clone,
    ) -> Result<Self>
    where
        T: 'a,
    {
        let (count, mut end) = (rows.len(), 0);
        let mut bounds = Vec::new();
        if width.is_none() {
            bounds.reserve_exact(count + 1);
            bounds.push(0);
            bounds.extend(rows.clone().map(|row| {
                end += row.len();
                end as u32
            }));
        }
        let mut values = with_room(width.map_or(end, |width| width * count))?;
        if width != Some(0) {
            rows.for_each(|row| values.extend_from_slice(row));
        }
        Ok(Self { count, width: width.unwrap_or(0), bounds, values })
    }
}

impl<T: Word> Lists<T> {
    /// Some lists of one `width`, unless they are long.
    fn of_short<'a>(width: usize, lists: impl ExactSizeIterator<Item = &'a [T]>) -> Option<Self> {
        let count = lists.len();
        let values = match width {
            _ if u32::try_from(width * count).is_err() => return None,
            0 => Vec::new(),
            1 => lists.map(|list| list[0]).collect(),
            2 => Vec::from_iter(lists.map(|list| [list[0], list[1]])).into_flattened(),
            3 => copy_short::<T, 2>(width, lists),
            4..8 => copy_short::<T, 4>(width, lists),
            8..16 => copy_short::<T, 8>(width, lists),
            16..32 => copy_short::<T, 16>(width, lists),
            32..=64 => copy_short::<T, 32>(width, lists),
            _ => return None,
        };
        Some(Self { count, width, bounds: Vec::new(), values })
    }
}

/// Copies the first and the last `END` values of each list, which must cover it. That takes no call.
#[inline(never)]
fn copy_short<'a, T: Word, const END: usize>(
    width: usize,
    lists: impl ExactSizeIterator<Item = &'a [T]>,
) -> Vec<T> {
    let (mut values, last) = (vec![T::default(); lists.len() * width], width - END);
    for (copy, list) in values.chunks_exact_mut(width).zip(lists) {
        copy[..END].copy_from_slice(&list[..END]);
        copy[last..][..END].copy_from_slice(&list[last..][..END]);
    }
    values
}

impl Lists<u8> {
    /// The numbers of 8 bytes that every list must have at these offsets.
    pub fn words_at<'a>(&'a self, offsets: &'a [usize]) -> PackedWords<'a> {
        let starts = self.bounds.split_last().map_or(&[][..], |(_, starts)| starts);
        PackedWords { bytes: &self.values, starts, width: self.width, offsets }
    }
}

impl<T: Copy + Ord> Lists<T> {
    /// Whether no list is less than the one before it.
    pub(crate) fn is_sorted(&self) -> bool {
        match self.width {
            _ if self.is_blank() => true,
            1 if self.bounds.is_empty() => self.values.is_sorted(),
            2 if self.bounds.is_empty() => {
                self.values.as_chunks::<2>().0.is_sorted_by_key(|[first, second]| (*first, *second))
            }
            _ => (0..self.count).map(|row| self.get(row)).is_sorted(),
        }
    }
}

impl<T: Word> Rows for Lists<T> {
    fn count(&self) -> usize {
        self.count
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.bounds[..]) + size_of_val(&self.values[..])
    }

    /// A batch of copies of the longest list may be larger than others, but not by so much as to fail.
    fn weight(&self) -> usize {
        let longest = self.bounds.windows(2).map(|ends| ends[1] - ends[0]).fold(0, Ord::max);
        (self.bytes() / self.count.max(1)).max(longest as usize * size_of::<T>() / 16)
    }

    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        let width = Self::common_width(parts.iter().copied());
        let lists = |width| {
            rows.iter().map(move |&(part, row)| &parts[part].values[row * width..][..width])
        };
        if let Some(short) = width.and_then(|width| Self::of_short(width, lists(width))) {
            return Ok(short);
        }
        Self::collect(width, rows.iter().map(|&(part, row)| parts[part].get(row)))
    }

    fn take(&self, rows: &[u32]) -> Result<Self> {
        let (width, values) = (self.width, &self.values[..]);
        let even = rows.iter().map(move |row| &values[*row as usize * width..][..width]);
        if self.bounds.is_empty()
            && let Some(short) = Self::of_short(width, even)
        {
            return Ok(short);
        }
        let lists = rows.iter().map(|row| self.get(*row as usize));
        Self::collect(self.bounds.is_empty().then_some(self.width), lists)
    }

    fn split_off(&mut self, at: usize) -> Self {
        let start = self.bounds.get(at).map_or(at * self.width, |start| *start as usize);
        let bounds = self.bounds.iter().skip(at).map(|bound| bound - start as u32).collect();
        self.bounds.truncate(at + 1);
        let count = std::mem::replace(&mut self.count, at) - at;
        Self { count, width: self.width, bounds, values: self.values.split_off(start) }
    }

    fn concat(parts: Vec<Self>) -> Result<Self> {
        let count = parts.iter().map(|part| part.count).sum();
        let length = parts.iter().map(|part| part.values.len()).sum();
        let (mut bounds, mut values) = (Vec::new(), with_room(length)?);
        let width = Self::common_width(parts.iter());
        if width.is_none() {
            bounds.reserve_exact(count + 1);
            bounds.push(0);
        }
        for part in &parts {
            let start = values.len() as u32;
            if !part.bounds.is_empty() {
                bounds.extend(part.bounds[1..].iter().map(|end| start + end));
            } else if width.is_none() {
                bounds.extend((1..=part.count).map(|row| start + (row * part.width) as u32));
            }
            values.extend_from_slice(&part.values);
        }
        Ok(Self { count, width: width.unwrap_or(0), bounds, values })
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        crate::encode(&(self.count, self.values.len()), out)?;
        if self.is_blank() {
            return Ok(());
        }
        let lengths = self.bounds.windows(2).map(|ends| ends[1] - ends[0]);
        // Stored lists always have their ends, as in the first format.
        let form = is_on_wire().then(|| match self.bounds.is_empty() {
            true => EVEN,
            false if lengths.clone().fold(0, |bits, length| bits | length) < 256 => SHORT,
            false => ENDS,
        });
        out.extend(form);
        match form {
            Some(EVEN) => {}
            Some(SHORT) => out.extend(lengths.map(|length| length as u8)),
            _ => put_words((0..self.count).map(|row| self.index(row).end as u32), out),
        }
        T::put_all(&self.values, out);
        Ok(())
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let (count, length) = crate::decode(bytes)?;
        if length == 0 {
            return Ok(Self::empty(count));
        }
        let mut bounds = vec![0];
        match is_on_wire().then(|| bytes.split_off_first()).flatten() {
            Some(&EVEN) => return Ok(Self::even(count, take_words(bytes, length)?)),
            Some(&SHORT) => {
                let mut end = 0_u32;
                bounds.extend(take_words::<u8>(bytes, count)?.into_iter().map(|length| {
                    end = end.wrapping_add(length.into());
                    end
                }));
            }
            _ => bounds.extend(take_words::<u32>(bytes, count)?),
        }
        if !bounds.is_sorted() || bounds[count] as usize != length {
            return Err(Error::failed("encoded lists do not add up"));
        }
        Ok(Self::cut(bounds, take_words(bytes, length)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lists(lists: &Lists<u8>) -> Vec<Vec<u8>> {
        (0..lists.count()).map(|row| lists.get(row).to_vec()).collect()
    }

    #[test]
    fn agrees_with_a_vector_of_vectors() -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let parts = [(); 3].map(|()| {
                let (least, spread, mut lists) = (
                    [rng.usize(..4), rng.usize(..70), rng.usize(254..257)][rng.usize(..3)],
                    rng.usize(..2),
                    Lists::empty(0),
                );
                let plain: Vec<_> = (0..rng.usize(..5))
                    .map(|_| Vec::from_iter((0..least + rng.usize(..=spread)).map(|_| rng.u8(..))))
                    .collect();
                plain.iter().for_each(|list| lists.push(list));
                (lists, plain)
            });
            let (parts, plain): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
            let mut picks: Vec<_> = (0..3)
                .flat_map(|part| (0..plain[part].len()).map(move |row| (part, row)))
                .collect();
            rng.shuffle(&mut picks);
            let picked: Vec<_> =
                picks.iter().map(|&(part, row)| plain[part][row].clone()).collect();
            assert_eq!(lists(&Lists::gather(&Vec::from_iter(&parts), &picks)?), picked);

            let (mut all, mut plain, mut bytes) = (Lists::concat(parts)?, plain.concat(), vec![]);
            let odd = Vec::from_iter((1..plain.len() as u32).step_by(2));
            assert_eq!(lists(&all.take(&odd)?), Rows::take(&plain, &odd)?);
            all.encode(&mut bytes)?;
            assert_eq!(lists(&Lists::decode(&mut &bytes[..])?), plain);
            let sent = crate::Batch::new(all.clone()).to_wire()?;
            assert_eq!(lists(&crate::Batch::from_wire(plain.len(), sent).into_rows()?), plain);
            let at = rng.usize(..=plain.len());
            assert_eq!(lists(&all.split_off(at)), plain.split_off(at));
            assert_eq!(lists(&all), plain);
        }
        Ok(())
    }
}
