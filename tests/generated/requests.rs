//! Feeds for a generated graph: sound ones of several sizes, and others with one thing wrong.

use fastrand::Rng;
use graphfuse::internal::format::Feed;
use graphfuse::internal::verify::feeds::{Caution, Generator, Style};
use graphfuse::{DType, Selection, Session, SessionOptions, Tensor};

use crate::compose::Case;
use crate::disturb::poked;

#[derive(Clone, Copy)]
enum Flavour {
    /// Ids are small, so that most graphs answer.
    Tame,
    Wild,
    /// One element is awkward, or one feed is short of rows.
    Spoiled,
    /// Floats are whole numbers, so that many are equal.
    Tied,
    /// Most feeds repeat one row, as a user's features do.
    Alike,
    /// Each pair of integers is this one, which suits an input that holds a shape.
    Sizes([i64; 2]),
}

/// The rows of each request, and the size of its other open axes.
const REQUESTS: [(usize, usize, Flavour); 12] = [
    (3, 2, Flavour::Tame),
    (1, 1, Flavour::Tame),
    (4, 3, Flavour::Wild),
    (2, 2, Flavour::Wild),
    (0, 2, Flavour::Wild),
    (3, 3, Flavour::Spoiled),
    (2, 4, Flavour::Spoiled),
    (5, 3, Flavour::Tied),
    (17, 5, Flavour::Alike),
    (19, 2, Flavour::Tame),
    (3, 2, Flavour::Sizes([-1, 1])),
    (3, 2, Flavour::Sizes([12, 2])),
];

pub fn session_options(selection: &Selection) -> SessionOptions {
    let mut options = SessionOptions::default();
    (options.selection, options.threads) = (selection.clone(), 1);
    options.limits.max_tensor_bytes = 16 << 20;
    options
}

pub fn draw(case: &Case, session: &Session, seed: u64) -> Option<Vec<Feed>> {
    let mut rng = Rng::with_seed(seed);
    let (model, selection) = &case.unenclosed;
    let mut options = session_options(selection);
    // A fed intermediate gets what the graph would compute there, or nearly that.
    let fed = std::mem::take(&mut options.selection.inputs);
    options.selection.outputs.extend(fed.iter().cloned());
    let whole = Session::unoptimized(model, &options).ok()?;
    let mut generator = Generator::new(model, &whole, &options).ok()?;
    options.selection.outputs.clone_from(&fed);
    let intermediates = (!fed.is_empty()).then(|| Session::unoptimized(model, &options).ok()).flatten();

    let mut requests = Vec::new();
    for (batch, length, flavour) in REQUESTS {
        let is_tame = !matches!(flavour, Flavour::Wild | Flavour::Spoiled);
        let caution = if is_tame { Caution::SmallIds } else { Caution::None };
        let mut request = generator.draw(rng.u64(..), Style { batch, length, caution }).ok()?;
        if let Some(outputs) = intermediates.as_ref().and_then(|session| session.run(request.clone()).ok()) {
            request.extend(outputs.iter().map(|(name, value)| {
                (name.to_owned(), poked(value, &mut rng, &[0.5]).filter(|_| !is_tame).unwrap_or(value.clone()))
            }));
        }
        if session.inputs().iter().any(|input| input.name() == "skips") {
            request.push(("skips".into(), Tensor::scalar(requests.len() % 3 == 2)));
        }
        request.retain(|(name, _)| session.inputs().iter().any(|input| input.name() == name));
        season(&mut request, flavour, batch, &mut rng);
        requests.push(request);
    }
    Some(requests)
}

fn season(request: &mut Feed, flavour: Flavour, batch: usize, rng: &mut Rng) {
    let spoiled_at = rng.usize(..request.len().max(1));
    for (at, (name, tensor)) in request.iter_mut().enumerate() {
        let changed = match flavour {
            Flavour::Spoiled if name.starts_with("fails") => Some(Tensor::scalar(rng.bool())),
            Flavour::Spoiled if at == spoiled_at => spoiled(tensor, rng),
            Flavour::Tied => tied(tensor),
            Flavour::Sizes(sizes) if tensor.shape() == [2] && tensor.ints().is_ok() => {
                Tensor::from_ints(tensor.dtype(), &[2], &sizes).ok()
            }
            Flavour::Alike if tensor.shape().first() == Some(&batch) && rng.u8(..4) > 0 => {
                rearranged(tensor, tensor.shape(), |position| position % (tensor.len() / batch))
            }
            _ => None,
        };
        *tensor = changed.unwrap_or(tensor.clone());
    }
}

fn tied(tensor: &Tensor) -> Option<Tensor> {
    Tensor::new(tensor.shape(), &Vec::from_iter(tensor.values::<f32>().ok()?.iter().map(|value| value.round()))).ok()
}

/// Moves each float a few units in its last place away from zero. Equal ones stay equal, and whole ones truncate as before.
pub fn nudged(request: &Feed, seed: u64) -> Feed {
    let nudge = |&value: &f32| value * (1.0 + Rng::with_seed(seed << 32 | u64::from(value.to_bits())).f32() * 1e-6);
    let feed = |(name, tensor): &(String, Tensor)| {
        let near =
            tensor.values().and_then(|values| Tensor::new(tensor.shape(), &Vec::from_iter(values.iter().map(nudge))));
        (name.clone(), near.unwrap_or(tensor.clone()))
    };
    request.iter().map(feed).collect()
}

/// A tensor of `shape`, each of whose elements is the one at the position that `source` gives.
fn rearranged(tensor: &Tensor, shape: &[usize], source: impl Fn(usize) -> usize) -> Option<Tensor> {
    let elements = (0..shape.iter().product()).map(|position| tensor.view(source(position), &[]).ok());
    let elements: Vec<Tensor> = elements.collect::<Option<_>>()?;
    let bytes = elements.iter().map(Tensor::bytes);
    match tensor.dtype() {
        DType::String => Tensor::from_strings(shape, bytes).ok(),
        dtype => Tensor::copy_from_bytes(dtype, shape, &Vec::from_iter(bytes).concat()).ok(),
    }
}

pub fn last_row_of(tensor: &Tensor) -> Option<Tensor> {
    let (&rows @ 1.., rest) = tensor.shape().split_first()? else { return None };
    tensor.view(tensor.len() / rows * (rows - 1), &[&[1], rest].concat()).ok()
}

/// There is none unless all the feeds have equally many rows.
pub fn last_row(request: &Feed) -> Option<Feed> {
    let rows = request.first()?.1.shape().first();
    let last = |(name, tensor): &(String, Tensor)| {
        Some((name.clone(), last_row_of(tensor).filter(|_| tensor.shape().first() == rows)?))
    };
    request.iter().map(last).collect()
}

/// The request with a last axis that is wider or narrower, or with one more axis, in one feed or in all.
pub fn in_other_shapes(request: &Feed, seed: u64) -> Vec<Feed> {
    let changes: [fn(&mut Vec<usize>); 4] = [
        |shape| shape.last_mut().into_iter().for_each(|size| *size *= 2),
        |shape| shape.last_mut().into_iter().for_each(|size| *size = 1),
        |shape| shape.push(1),
        |shape| shape.insert(0, 2),
    ];
    let mut rng = Rng::with_seed(seed);
    let changed = |change: fn(&mut Vec<usize>)| {
        let only = rng.bool().then(|| rng.usize(..request.len().max(1)));
        let feed = |(at, (name, tensor)): (usize, &(String, Tensor))| {
            let mut shape = tensor.shape().to_vec();
            if only.is_none_or(|only| only == at) && !shape.is_empty() {
                change(&mut shape);
            }
            Some((name.clone(), rearranged(tensor, &shape, |position| position % tensor.len().max(1))?))
        };
        request.iter().enumerate().map(feed).collect()
    };
    changes.into_iter().filter_map(changed).collect()
}

fn spoiled(tensor: &Tensor, rng: &mut Rng) -> Option<Tensor> {
    let mut shape = tensor.shape().to_vec();
    if shape.is_empty() || rng.u8(..4) > 0 {
        return poked(tensor, rng, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 1e-40]);
    }
    shape[0] = if rng.bool() { 1 } else { shape[0].checked_sub(1)? };
    tensor.view(0, &shape).ok()
}
