//! Ops on what outlives one op: variables, hash tables, tensor lists, tensor arrays and optionals.

mod checkpoints;
mod hash_table;
mod list;
mod list_facts;
mod maps;
mod optionals;
mod tables;
mod tensor_arrays;
mod tensor_lists;
#[cfg(test)]
mod tests;
mod text_file;
mod transient;
mod updates;
mod variables;

pub use hash_table::HashTable;

pub fn register(table: &mut super::Table) {
    checkpoints::register(table);
    maps::register(table);
    optionals::register(table);
    tables::register(table);
    tensor_arrays::register(table);
    tensor_lists::register(table);
    transient::register(table);
    updates::register(table);
    variables::register(table);
}
