//! Weights in the forms that kernels want, such as packed matrices, made once for all the kernels of a model.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::tensor::Tensor;

/// How a form is made, and the address and length of each tensor that it is made from.
type Key = (String, Vec<(usize, usize)>);

/// Finds forms that are in use. A form ends with its last kernel.
#[derive(Debug, Default)]
pub struct Forms(Mutex<FxHashMap<Key, Weak<dyn Any + Send + Sync>>>);

/// One form, shared among the kernels that asked for it.
pub struct Form<T>(Arc<Made<T>>);

struct Made<T> {
    /// While these live, their addresses name nothing else.
    _sources: Vec<Tensor>,
    value: OnceLock<T>,
}

impl Forms {
    /// What `make` gives for these weights. `recipe` must spell out all else on which that depends, shapes included.
    pub fn get_or_make<T: Send + Sync + 'static>(
        &self,
        sources: &[&Tensor],
        recipe: impl fmt::Debug,
        make: impl FnOnce() -> T,
    ) -> Form<T> {
        let made = self.entry(sources, recipe);
        made.value.get_or_init(make);
        Form(made)
    }

    /// Like [`Self::get_or_make`], where making may fail. Two threads that ask at once may both do the work.
    pub fn try_get_or_make<T: Send + Sync + 'static>(
        &self,
        sources: &[&Tensor],
        recipe: impl fmt::Debug,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Form<T>> {
        let made = self.entry(sources, recipe);
        if made.value.get().is_none() {
            _ = made.value.set(make()?);
        }
        Ok(Form(made))
    }

    /// The value is made afterwards, so that other threads pack other weights meanwhile.
    fn entry<T: Send + Sync + 'static>(&self, sources: &[&Tensor], recipe: impl fmt::Debug) -> Arc<Made<T>> {
        let places = sources.iter().map(|source| (source.bytes().as_ptr().addr(), source.bytes().len()));
        let key = (format!("{} {recipe:?}", std::any::type_name::<T>()), places.collect());
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known.get(&key).and_then(Weak::upgrade).and_then(|made| made.downcast().ok());
        found.unwrap_or_else(|| {
            let sources = sources.iter().copied().cloned().collect();
            let made = Arc::new(Made { _sources: sources, value: OnceLock::new() });
            if known.len() == known.capacity() {
                known.retain(|_, form| form.strong_count() > 0);
            }
            known.insert(key, Arc::<Made<T>>::downgrade(&made));
            made
        })
    }

    /// How many forms are in use.
    pub fn count(&self) -> usize {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).values().filter(|form| form.strong_count() > 0).count()
    }
}

impl<T> Deref for Form<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.value.get().expect("a form is made before it is handed out")
    }
}

impl<T> Clone for Form<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
