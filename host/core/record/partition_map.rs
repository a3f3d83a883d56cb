//! A value for each of some partitions. It is looked up several times for each record, so it is a plain table.

use super::PartitionId;

/// The table has a row for each topic, and is read in the order of the ids.
pub struct PartitionMap<T>(Vec<Vec<Option<Box<T>>>>);

impl<T> Default for PartitionMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PartitionMap<T> {
    pub fn get(&self, id: PartitionId) -> Option<&T> {
        self.0.get(id.topic)?.get(id.index as usize)?.as_deref()
    }

    pub fn get_mut(&mut self, id: PartitionId) -> Option<&mut T> {
        self.0.get_mut(id.topic)?.get_mut(id.index as usize)?.as_deref_mut()
    }

    pub fn get_or_default(&mut self, id: PartitionId) -> &mut T
    where
        T: Default,
    {
        self.cell(id).get_or_insert_default()
    }

    pub fn insert(&mut self, id: PartitionId, value: T) {
        *self.cell(id) = Some(Box::new(value));
    }

    fn cell(&mut self, id: PartitionId) -> &mut Option<Box<T>> {
        let index = usize::try_from(id.index).expect("partitions count from 0");
        grown(grown(&mut self.0, id.topic), index)
    }

    pub fn remove(&mut self, id: PartitionId) -> Option<T> {
        self.0.get_mut(id.topic)?.get_mut(id.index as usize)?.take().map(|value| *value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &T)> {
        self.0.iter().enumerate().flat_map(|(topic, row)| {
            (0..).zip(row).filter_map(move |(index, value)| Some((PartitionId { topic, index }, value.as_deref()?)))
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PartitionId, &mut T)> {
        self.0.iter_mut().enumerate().flat_map(|(topic, row)| {
            (0..).zip(row).filter_map(move |(index, value)| Some((PartitionId { topic, index }, value.as_deref_mut()?)))
        })
    }
}

fn grown<T: Default>(row: &mut Vec<T>, index: usize) -> &mut T {
    if row.len() <= index {
        row.resize_with(index + 1, T::default);
    }
    &mut row[index]
}
