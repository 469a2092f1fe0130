//! The ops on hash tables. Each has an old form, whose handle is a reference, and a V2.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::HashTable;
use super::text_file::TextFileLayout;
use crate::error::{Result, bail, ensure};
use crate::rows::Follows;
use crate::support::{index_tensor, scalar_string};
use crate::tensor::{DType, Shape, Tensor};
use crate::{Call, Contents, Dim, Effect, Fact, Kernel, Setup, Site, Table, Value};
use crate::{kernel, resource_name, scalars};

/// Both forms of an op that gives a handle.
macro_rules! makers {
    ($name:literal, $inputs:literal, $attrs:literal) => {
        [makers!(@ $name, "", $inputs, "&string", $attrs), makers!(@ $name, "V2", $inputs, "resource", $attrs)]
    };
    (@ $name:literal, $version:literal, $inputs:literal, $handle:literal, $attrs:literal) => {
        concat!(
            $name, $version, "(", $inputs, ") -> (table_handle: ", $handle, r#") {container: string = "", "#,
            r#"shared_name: string = "", use_node_name_sharing: bool = false, key_dtype: type, value_dtype: type"#,
            $attrs, "}"
        )
    };
}

/// Both forms of an op that takes a handle first.
macro_rules! users {
    ($name:literal, $rest:literal) => {
        [concat!($name, "(table_handle: &string", $rest), concat!($name, "V2(table_handle: resource", $rest)]
    };
}

pub fn register(table: &mut Table) {
    for signature in makers!("HashTable", "", "") {
        table
            .add(signature)
            .effect(Effect::Handle)
            .infer(infer_handle)
            .prepare(|setup| handle(setup, Recipe::of(setup)?.make(&[])?));
    }
    let of_tensors = makers!("MutableHashTableOfTensors", "", ", value_shape: shape = []");
    for signature in makers!("MutableHashTable", "", "").into_iter().chain(of_tensors) {
        table
            .add(signature)
            .effect(Effect::Handle)
            .infer(infer_handle)
            .prepare(|setup| handle(setup, Recipe::of(setup)?.make(&[])?));
    }
    macro_rules! dense {
        ($version:literal, $inputs:literal, $handle:literal) => {
            makers!(@ "MutableDenseHashTable", $version, $inputs, $handle,
                ", value_shape: shape = [], initial_num_buckets: int = 131072, max_load_factor: float = 0.8")
        };
    }
    for signature in [
        dense!("", "empty_key: key_dtype", "&string"),
        dense!("V2", "empty_key: key_dtype, deleted_key: key_dtype", "resource"),
    ] {
        table.add(signature).effect(Effect::Handle).infer(infer_handle).prepare(prepare_dense);
    }
    // Each run of these makes a new table.
    for signature in [
        "AnonymousHashTable() -> (table_handle: resource) {key_dtype: type, value_dtype: type}",
        "AnonymousMutableHashTable() -> (table_handle: resource) {key_dtype: type, value_dtype: type}",
        "AnonymousMutableHashTableOfTensors() -> (table_handle: resource) \
         {key_dtype: type, value_dtype: type, value_shape: shape = []}",
        "AnonymousMutableDenseHashTable(empty_key: key_dtype, deleted_key: key_dtype) -> (table_handle: resource) \
         {key_dtype: type, value_dtype: type, value_shape: shape = [], initial_num_buckets: int = 131072, \
         max_load_factor: float = 0.8}",
    ] {
        table.add(signature).effect(Effect::Random).infer(infer_handle).prepare(|setup| {
            let recipe = Recipe::of(setup)?;
            kernel(move |call| call.output(Value::Resource(Arc::new(recipe.make(&reserved_keys(call)?)?))))
        });
    }

    for signature in
        users!("LookupTableFind", ", keys: Tin, default_value: Tout) -> (values: Tout) {Tin: type, Tout: type}")
    {
        table.add(signature).effect(Effect::Reads).axes(find_axes).infer(infer_find).prepare(|_| kernel(find));
    }
    for signature in users!("LookupTableSize", ") -> (size: i64)") {
        table.add(signature).effect(Effect::Reads).infer(scalars).prepare(|_| kernel(size));
    }
    for signature in users!("LookupTableExport", ") -> (keys: Tkeys, values: Tvalues) {Tkeys: type, Tvalues: type}") {
        table.add(signature).effect(Effect::Reads).prepare(|_| kernel(export));
    }

    for signature in users!("InitializeTable", ", keys: Tkey, values: Tval) -> () {Tkey: type, Tval: type}") {
        table.add(signature).effect(Effect::Writes).prepare(|_| kernel(initialize));
    }
    for signature in users!("LookupTableImport", ", keys: Tin, values: Tout) -> () {Tin: type, Tout: type}") {
        let prepare = |_: &Setup| kernel(|call| table_of(call)?.import(call.input(1)?, call.input(2)?));
        table.add(signature).effect(Effect::Writes).prepare(prepare);
    }
    for signature in users!("LookupTableInsert", ", keys: Tin, values: Tout) -> () {Tin: type, Tout: type}") {
        let prepare = |_: &Setup| kernel(|call| table_of(call)?.insert(call.input(1)?, call.input(2)?));
        table.add(signature).effect(Effect::Writes).prepare(prepare);
    }
    table
        .add("LookupTableRemoveV2(table_handle: resource, keys: Tin) -> () {Tin: type}")
        .effect(Effect::Writes)
        .prepare(|_| kernel(|call| table_of(call)?.remove(call.input(1)?)));
    for signature in users!(
        "InitializeTableFromTextFile",
        r#", filename: string) -> () {key_index: int, value_index: int, vocab_size: int = -1, delimiter: string = "\t",
           offset: int = 0}"#
    ) {
        table.add(signature).effect(Effect::Writes).prepare(prepare_from_file);
    }
}

fn table_of<'a>(call: &Call<'a>) -> Result<&'a HashTable> {
    call.inputs.value(0)?.object("a hash table")
}

fn value_shape(setup: &Setup) -> Result<Shape> {
    if setup.def.attr("value_shape").is_none() {
        return Ok(Shape::new());
    }
    match Fact::declared(None, setup.attr("value_shape")?).static_shape() {
        Some(shape) => Ok(shape),
        None => bail!("the shape of a table's values must be known"),
    }
}

fn handle(setup: &Setup, fresh: HashTable) -> Result<Box<dyn Kernel>> {
    let types = fresh.types();
    let table = setup.environment.resources.get_or_create(&resource_name(setup.attrs, setup.name), || fresh)?;
    ensure!(table.types() == types, "another table of this name has other types");
    kernel(move |call| call.output(Value::Resource(table.clone())))
}

/// What kind of table a node makes.
struct Recipe {
    key: DType,
    value: DType,
    /// A fixed table has none.
    value_shape: Option<Shape>,
}

impl Recipe {
    fn of(setup: &Setup) -> Result<Self> {
        let value_shape = setup.def.name.contains("Mutable").then(|| value_shape(setup)).transpose()?;
        Ok(Self { key: setup.attr("key_dtype")?, value: setup.attr("value_dtype")?, value_shape })
    }

    fn make(&self, reserved: &[&Tensor]) -> Result<HashTable> {
        match &self.value_shape {
            Some(shape) => HashTable::mutable(self.key, self.value, shape.clone()).reserving(reserved),
            None => Ok(HashTable::fixed(self.key, self.value)),
        }
    }
}

fn reserved_keys<'a>(call: &Call<'a>) -> Result<Vec<&'a Tensor>> {
    call.inputs.tensors().collect()
}

/// The reserved keys are inputs, so the table is made by the first run.
fn prepare_dense(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let (recipe, name) = (Recipe::of(setup)?, resource_name(setup.attrs, setup.name));
    let slot = setup.environment.resources.get_or_create(&name, OnceLock::<Arc<HashTable>>::new)?;
    kernel(move |call| {
        if slot.get().is_none() {
            _ = slot.set(Arc::new(recipe.make(&reserved_keys(call)?)?));
        }
        call.output(Value::Resource(slot.wait().clone()))
    })
}

/// A dense table's keys have the shape of those that it reserves.
fn infer_handle(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    let has_scalar_keys = site.inputs.iter().all(|reserved| reserved.rank() == Some(0));
    has_scalar_keys.then(|| outputs[0].contents = Some(Arc::new(Contents::Table)))
}

/// Only a fixed table, or a scalar default, proves that each key has one scalar.
/// Keys may be vectors, so only the first of several axes is sure to remain.
fn find_axes(site: &Site, input: usize, axis: usize) -> Option<Follows> {
    let has_scalar_keys = matches!(site.input(0).contents.as_deref(), Some(Contents::FixedTable { .. }));
    let remains = has_scalar_keys || (axis == 0 && site.input(1).rank()? > 1);
    (input == 1 && remains && site.input(2).rank()? == 0).then_some(Follows::Same(axis))
}

fn infer_find(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    let is_fixed = match site.input(0).contents.as_deref()? {
        Contents::FixedTable { .. } => true,
        Contents::Table => false,
        _ => return None,
    };
    let (keys, default) = (site.input(1).dims()?, site.input(2).dims());
    let value: &[Dim] =
        if is_fixed { &[] } else { default.filter(|dims| dims.is_empty() || dims.len() < keys.len())? };
    outputs[0].set_shape(keys.iter().chain(value).copied());
    Some(())
}

fn initialize(call: &mut Call) -> Result<()> {
    ensure!(!call.input(1)?.is_empty(), "there are no keys");
    table_of(call)?.import(call.input(1)?, call.input(2)?)
}

fn find(call: &mut Call) -> Result<()> {
    let (table, keys, default) = (table_of(call)?, call.input(1)?, call.input(2)?);
    let values = table.find(call.pool, keys, default)?;
    call.output(values)
}

fn size(call: &mut Call) -> Result<()> {
    let size = table_of(call)?.size() as i64;
    let size = index_tensor(call.pool, DType::I64, &[], [size])?;
    call.output(size)
}

fn export(call: &mut Call) -> Result<()> {
    let (keys, values) = table_of(call)?.export(call.pool)?;
    call.output(keys).and(call.output(values))
}

fn prepare_from_file(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let layout = TextFileLayout::of(setup)?;
    let files = setup.environment.files.clone();
    kernel(move |call| {
        let table = table_of(call)?;
        if table.is_initialized() {
            return Ok(());
        }
        let name = String::from_utf8_lossy(scalar_string(call.input(1)?, "the file name")?);
        table.read_file(files.read(Path::new(&*name))?, layout).map_err(|error| error.context(name))
    })
}
