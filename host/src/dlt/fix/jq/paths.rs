//! `delpaths` as jq has it: every path refers to the value as it was, and what is left keeps its order.

use std::ops::Range;

use jaq_json::{Error, Map, Val, ValR};
use jaq_std::ValT;

type Path<'a> = &'a [Val];

pub fn delete(value: Val, paths: Val) -> ValR {
    let paths = items(&paths)?.iter().map(items).collect::<Result<Vec<_>, _>>()?;
    Ok(without(&value, &paths)?.unwrap_or_default())
}

fn items(value: &Val) -> Result<&[Val], Error> {
    if let Val::Arr(items) = value { Ok(items) } else { Err(Error::str("`delpaths` takes an array of paths")) }
}

/// Returns `None` if the value itself is deleted.
fn without(value: &Val, paths: &[Path]) -> Result<Option<Val>, Error> {
    let Some(steps) = paths.iter().map(|path| path.split_first()).collect::<Option<Vec<_>>>() else { return Ok(None) };
    Ok(Some(match value {
        _ if steps.is_empty() => value.clone(),
        Val::Null => Val::Null,
        Val::Obj(fields) => {
            let mut by_key = Map::<&Val, Vec<Path>>::default();
            steps.into_iter().for_each(|(key, rest)| by_key.entry(key).or_default().push(rest));
            let field = |(key, field): (&Val, &Val)| {
                let rest = by_key.get(key).map(Vec::as_slice).unwrap_or_default();
                without(field, rest).map(|kept| Some((key.clone(), kept?))).transpose()
            };
            Val::obj(fields.iter().filter_map(field).collect::<Result<_, _>>()?)
        }
        Val::Arr(items) => {
            let mut by_index = vec![Vec::new(); items.len()];
            for (step, rest) in steps {
                by_index[indexes(step, rest, items.len())?].iter_mut().for_each(|paths| paths.push(rest));
            }
            let kept = items.iter().zip(&by_index).filter_map(|(item, rest)| without(item, rest).transpose());
            kept.collect::<ValR>()?
        }
        _ => return Err(Error::str("cannot delete a part of what is neither an object nor an array")),
    }))
}

/// A step into an array is an index, or a slice with `start` and `end`. Negative ones count from the end.
fn indexes(step: &Val, rest: Path, length: usize) -> Result<Range<usize>, Error> {
    let length = length as isize;
    let absolute = |index: &Val| index.as_isize().map(|index| if index < 0 { index + length } else { index });
    let (start, end) = match (step, absolute(step)) {
        (_, Some(index)) => (index, index.saturating_add(1)),
        (Val::Obj(slice), _) if rest.is_empty() => {
            let bound = |name: &'static str| slice.get(&Val::utf8_str(name)).and_then(absolute);
            (bound("start").unwrap_or(0), bound("end").unwrap_or(length))
        }
        _ => {
            return Err(Error::str(
                "an array's items are deleted by whole numbers, or by a slice at the end of the path",
            ));
        }
    };
    let start = start.clamp(0, length);
    Ok(start as usize..end.clamp(start, length) as usize)
}
